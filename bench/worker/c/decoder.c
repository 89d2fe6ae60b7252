#include "decoder.h"

#include <string.h>

// One tensor of the cache.
typedef struct {
  const Json *spec;
  OrtValue *value;
  // Whether past and present are this one buffer.
  bool is_in_place;
} Cached;

struct Decoder {
  Caller *caller;
  const Json *settings;
  const Feed *feed;
  bool keeps_all_logits;
  OrtValue *encoded, *logits;
  size_t cache_count, seen;
  Cached *cache;
};

static bool has_encoder(const Json *settings) { return json_at(settings, "encoder")->kind == JSON_TEXT; }

Tensor prompt_of(Pool *pool, const Json *settings, const Feed *feed) {
  OrtValue *prompt = feed_at(feed, has_encoder(settings) ? "decoder_input_ids" : "input_ids");
  Tensor tokens = prompt ? tensor_of(pool, prompt) : (Tensor){0};
  if (tokens.rank != 2) fail("the request has no prompt of tokens");
  return tokens;
}

static OrtValue *converted(Pool *pool, const Tensor *given, Type type) {
  Tensor tensor = tensor_converted(pool, given, type);
  return value_of(pool, &tensor);
}

// An input of the feed in the type that the session takes, or null.
static OrtValue *from_feed(Pool *pool, const Feed *feed, const char *name, Type type) {
  OrtValue *value = feed_at(feed, name);
  if (!value) return NULL;
  Tensor tensor = tensor_of(pool, value);
  return tensor.type == type ? value : converted(pool, &tensor, type);
}

// A tensor whose rows count up from `first` in steps of `step`.
static OrtValue *counting(Pool *pool, Tensor tensor, double first, double step) {
  size_t row = tensor.rank ? tensor.shape[tensor.rank - 1] : 1;
  tensor_allocate(pool, &tensor);
  for (size_t i = 0, count = tensor_count(&tensor); i < count; i++) tensor_set(&tensor, i, first + step * (i % row));
  return value_of(pool, &tensor);
}

// One of the inputs that tell a decoder where it is, or null.
static OrtValue *step_input(Pool *pool, const Decoder *decoder, const char *name, Type type, const Tensor *tokens) {
  int64_t batch = tokens->shape[0], count = tokens->shape[1], seen = decoder->seen;
  if (is(name, "input_ids")) return converted(pool, tokens, type);
  if (is(name, "attention_mask")) {
    int64_t length = INTEGER_AT(decoder->settings, "masks_past") ? seen + count : count;
    return counting(pool, (Tensor){.type = type, .rank = 2, .shape = {batch, length}}, 1, 0);
  }
  if (is(name, "position_ids")) {
    Tensor positions = {.type = type};
    EACH(size, json_at(decoder->settings, "position_axes")) {
      tensor_add_axis(&positions, size->integer);
    }
    tensor_add_axis(&positions, batch);
    tensor_add_axis(&positions, count);
    return counting(pool, positions, seen, 1);
  }
  if (is(name, "cache_position")) return counting(pool, (Tensor){.type = type, .rank = 1, .shape = {count}}, seen, 1);
  if (is(name, "use_cache_branch")) return counting(pool, (Tensor){.type = type, .rank = 1, .shape = {1}}, seen > 0, 0);
  return NULL;
}

static OrtValue *input_named(Pool *pool, const Decoder *decoder, const char *name, Type type, const Tensor *tokens) {
  for (size_t i = 0; i < decoder->cache_count; i++) {
    if (is(decoder->cache[i].spec->key, name)) return decoder->cache[i].value;
  }
  if (decoder->encoded && is(name, "encoder_hidden_states")) return decoder->encoded;
  if (decoder->encoded && is(name, "encoder_attention_mask")) {
    return from_feed(pool, decoder->feed, "attention_mask", type);
  }
  OrtValue *value = step_input(pool, decoder, name, type, tokens);
  if (value) return value;
  value = from_feed(pool, decoder->feed, name, type);
  if (value && decoder->keeps_all_logits && (is(name, "num_logits_to_keep") || is(name, "logits_to_keep"))) {
    return counting(pool, tensor_of(pool, value), 0, 0);
  }
  return value;
}

static OrtValue *encode(Pool *pool, Session *encoder, const Feed *feed) {
  Call call = call_of(pool, encoder, encoder->inputs.count);
  for (size_t i = 0; i < encoder->inputs.count; i++) {
    OrtValue *value = from_feed(pool, feed, encoder->inputs.names[i], encoder->inputs.tensors[i].type);
    if (value) call_add_input(&call, encoder->inputs.names[i], value);
  }
  call.output_count = 1;
  call_make(&call);
  return call.results[0];
}

static Cached empty_cache(const Json *spec, bool may_be_in_place, int64_t batch, int64_t room) {
  Cached cached = {.spec = spec};
  Tensor tensor = {.type = type_named(TEXT_AT(spec, "dtype"))};
  EACH(axis, json_at(spec, "shape")) {
    if (axis->kind == JSON_NUMBER) {
      tensor_add_axis(&tensor, axis->integer);
    } else if (is(json_text(axis), "batch")) {
      tensor_add_axis(&tensor, batch);
    } else {
      cached.is_in_place = may_be_in_place;
      tensor_add_axis(&tensor, may_be_in_place ? room : 0);
    }
  }
  must(ort.CreateTensorAsOrtValue(ort.allocator, tensor.shape, tensor.rank, tensor.type, &cached.value));
  must(ort.GetTensorMutableData(cached.value, &tensor.data));
  if (tensor_bytes(&tensor) && !cached.is_in_place) memset(tensor.data, 0, tensor_bytes(&tensor));
  return cached;
}

static void release_values(Decoder *decoder) {
  ort.ReleaseValue(decoder->encoded);
  ort.ReleaseValue(decoder->logits);
  for (size_t i = 0; i < decoder->cache_count; i++) ort.ReleaseValue(decoder->cache[i].value);
}

Decoder *decoder_open(Pool *pool, Caller *caller, const Json *settings, const Feed *feed, size_t room,
                      bool keeps_all_logits) {
  const Json *cache = json_at(settings, "cache");
  Decoder *decoder = NEW(pool, Decoder, 1);
  *decoder = (Decoder){.caller = caller, .settings = settings, .feed = feed, .keeps_all_logits = keeps_all_logits};
  if (has_encoder(settings)) decoder->encoded = encode(pool, session_named(caller, TEXT_AT(settings, "encoder")), feed);
  decoder->cache = NEW(pool, Cached, cache->count);
  int64_t batch = prompt_of(pool, settings, feed).shape[0];
  EACH(spec, cache) {
    decoder->cache[decoder->cache_count++] = empty_cache(spec, INTEGER_AT(settings, "in_place"), batch, room);
  }
  return OWN(pool, decoder, release_values);
}

// Ask for the logits, and for each tensor of the cache that this step makes. Returns those, in the call's order.
static Cached **ask_for_outputs(Pool *pool, const Decoder *decoder, Call *call) {
  Cached **made = NEW(pool, Cached *, decoder->cache_count + 1);
  call->output_names = NEW(pool, const char *, decoder->cache_count + 1);
  call->results = NEW(pool, OrtValue *, decoder->cache_count + 1);
  call->output_names[0] = "logits";
  call->output_count = 1;
  for (Cached *cached = decoder->cache; cached < decoder->cache + decoder->cache_count; cached++) {
    if (decoder->seen && INTEGER_AT(cached->spec, "is_constant")) continue;
    made[call->output_count] = cached;
    call->results[call->output_count] = cached->is_in_place ? cached->value : NULL;
    call->output_names[call->output_count++] = TEXT_AT(cached->spec, "output");
  }
  return made;
}

Tensor decoder_step(Decoder *decoder, const Tensor *tokens) {
  Pool pool = {0};
  Session *session = session_named(decoder->caller, TEXT_AT(decoder->settings, decoder->seen ? "step" : "first"));
  Call call = call_of(&pool, session, session->inputs.count);
  for (size_t i = 0; i < session->inputs.count; i++) {
    OrtValue *value = input_named(&pool, decoder, session->inputs.names[i], session->inputs.tensors[i].type, tokens);
    if (value) call_add_input(&call, session->inputs.names[i], value);
  }
  Cached **made = ask_for_outputs(&pool, decoder, &call);
  ort.ReleaseValue(decoder->logits);
  call_make(&call);
  decoder->logits = call.results[0];
  for (size_t i = 1; i < call.output_count; i++) {
    if (!made[i]->is_in_place) ort.ReleaseValue(made[i]->value);
    made[i]->value = call.results[i];
  }
  decoder->seen += tokens->shape[1];
  // A head that is pruned to the last position may have no axis for it.
  Tensor logits = tensor_of(&pool, decoder->logits);
  if (!logits.rank || !tensor_count(&logits)) fail("the decoder gave no logits");
  int64_t batch = tokens->shape[0], vocabulary = logits.shape[logits.rank - 1];
  pool_release(&pool);
  return (Tensor){logits.type, 3, {batch, tensor_count(&logits) / batch / vocabulary, vocabulary}, logits.data};
}
