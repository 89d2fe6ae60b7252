// The steps of a decoder, with its cache fed back, as `decoder_steps` in bench/worker/generation.py makes them.
#pragma once

#include "loop.h"

typedef struct Decoder Decoder;

// The tokens that a feed starts with, as [batch, length].
Tensor prompt_of(Pool *pool, const Json *settings, const Feed *feed);
// Run any encoder, and make a cache for `room` tokens in all. `keeps_all_logits` asks a head for those of each
// position.
Decoder *decoder_open(Pool *pool, Caller *caller, const Json *settings, const Feed *feed, size_t room,
                      bool keeps_all_logits);
// Feed the next tokens of each sequence. The logits are [batch, positions, vocabulary], and last until the next step.
Tensor decoder_step(Decoder *decoder, const Tensor *tokens);
