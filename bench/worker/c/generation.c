// Greedy decoding, and a decoder's predictions along a text, as bench/worker/generation.py has them.

#include <math.h>

#include "decoder.h"

// As many as a text that is scored has. Of a longer prompt, a pruned head is asked only for the last.
#define MOST_STEPPED_TOKENS 256

typedef struct {
  Caller *caller;
  const Json *settings;
  const Feed *feed;
} Generation;

static Tensor allocated(Pool *pool, Tensor tensor) {
  tensor_allocate(pool, &tensor);
  return tensor;
}

static Tensor matrix(Pool *pool, Type type, int64_t rows, int64_t columns) {
  return allocated(pool, (Tensor){.type = type, .rank = 2, .shape = {rows, columns}});
}

static double cell(const Tensor *tensor, int64_t row, int64_t column) {
  return tensor_get(tensor, row * tensor->shape[1] + column);
}

static void set_cell(Tensor *tensor, int64_t row, int64_t column, double value) {
  tensor_set(tensor, row * tensor->shape[1] + column, value);
}

static Tensor columns_of(Pool *pool, const Tensor *tensor, int64_t first, int64_t count) {
  Tensor part = matrix(pool, tensor->type, tensor->shape[0], count);
  for (int64_t row = 0; row < tensor->shape[0]; row++) {
    for (int64_t column = 0; column < count; column++) set_cell(&part, row, column, cell(tensor, row, first + column));
  }
  return part;
}

static Tensor logits_at(const Tensor *logits, int64_t row, int64_t position) {
  return tensor_part(tensor_part(*logits, row), position);
}

// As in numpy, the first NaN wins.
static int64_t argmax(const Tensor *logits) {
  int64_t best = 0;
  double top = -INFINITY;
  for (int64_t i = 0; i < logits->shape[0]; i++) {
    double value = logits->type == FLOAT32 ? ((const float *)logits->data)[i] : tensor_get(logits, i);
    if (isnan(value)) return i;
    if (value > top) {
      best = i;
      top = value;
    }
  }
  return best;
}

// Return the new tokens as [batch, count], and add the time of each after the first to `token_ns`.
static Tensor greedy_tokens(Pool *pool, const Generation *generation, Text *token_ns) {
  int64_t count = INTEGER_AT(generation->settings, "new_tokens"), last_ns = 0;
  Tensor prompt = prompt_of(pool, generation->settings, generation->feed);
  Tensor generated = matrix(pool, INT64, prompt.shape[0], count), next = matrix(pool, INT64, prompt.shape[0], 1);
  Decoder *decoder = decoder_open(pool, generation->caller, generation->settings, generation->feed,
                                  prompt.shape[1] + count - 1, false);
  for (int64_t step = 0; step < count; step++) {
    Tensor logits = decoder_step(decoder, step ? &next : &prompt);
    for (int64_t row = 0; row < prompt.shape[0]; row++) {
      Tensor last = logits_at(&logits, row, logits.shape[1] - 1);
      set_cell(&next, row, 0, argmax(&last));
      set_cell(&generated, row, step, cell(&next, row, 0));
    }
    int64_t ready_ns = now_ns(), took_ns = ready_ns - last_ns;
    if (step && token_ns) text_add(token_ns, &took_ns, sizeof took_ns);
    last_ns = ready_ns;
  }
  return generated;
}

// A column for each position that has been predicted, of which `count` are filled.
typedef struct {
  Tensor token, logit, loss, step;
  int64_t count;
} Predictions;

// Note what the logits at one position predict. The true next token is at `truth` in `text`, unless that is too short.
static void predict(Predictions *found, const Tensor *logits, int64_t position, const Tensor *text, int64_t truth,
                    int64_t step) {
  for (int64_t row = 0; row < logits->shape[0]; row++) {
    Tensor own = logits_at(logits, row, position);
    int64_t token = argmax(&own);
    double top = tensor_get(&own, token), loss = NAN;
    if (truth < text->shape[1]) {
      int64_t true_token = cell(text, row, truth);
      if (true_token < 0 || true_token >= own.shape[0]) fail("a token of the text is outside the model's vocabulary");
      double sum = 0;
      for (int64_t i = 0; i < own.shape[0]; i++) sum += exp(tensor_get(&own, i) - top);
      loss = log(sum) - (tensor_get(&own, true_token) - top);
    }
    set_cell(&found->token, row, found->count, token);
    set_cell(&found->logit, row, found->count, top);
    set_cell(&found->loss, row, found->count, loss);
  }
  tensor_set(&found->step, found->count++, step);
}

// Predict at the first `count` positions, for a head that leaves them out. Each takes a call.
static void predict_along_the_prompt(const Generation *generation, const Tensor *text, int64_t count,
                                     Predictions *found) {
  Pool pool = {0};
  int64_t most = INTEGER_AT(generation->settings, "new_tokens");
  if (most < MOST_STEPPED_TOKENS) most = MOST_STEPPED_TOKENS;
  int64_t first = count > most ? count - most : 0;
  Decoder *decoder = decoder_open(&pool, generation->caller, generation->settings, generation->feed, count, true);
  for (int64_t position = first; position < count; position++) {
    Tensor tokens = position > first ? columns_of(&pool, text, position, 1) : columns_of(&pool, text, 0, first + 1);
    Tensor logits = decoder_step(decoder, &tokens);
    predict(found, &logits, logits.shape[1] - 1, text, position + 1, 0);
  }
  pool_release(&pool);
}

static Tensor joined(Pool *pool, const Tensor *one, const Tensor *other) {
  int64_t start = one->shape[1];
  Tensor text = matrix(pool, INT64, one->shape[0], start + other->shape[1]);
  for (int64_t row = 0; row < text.shape[0]; row++) {
    for (int64_t column = 0; column < text.shape[1]; column++) {
      set_cell(&text, row, column, column < start ? cell(one, row, column) : cell(other, row, column - start));
    }
  }
  return text;
}

// The logits of a few steps are checked whole.
static bool is_shown(int64_t step, int64_t count) { return step < 2 || step == count / 2 || step == count; }

static Tensor room_for_shown(Pool *pool, const Tensor *logits, int64_t count) {
  Tensor shown = {.type = FLOAT32, .rank = 3, .shape = {logits->shape[0], 0, logits->shape[2]}};
  for (int64_t step = 0; step <= count; step++) shown.shape[1] += is_shown(step, count);
  return allocated(pool, shown);
}

static void show(Tensor *shown, int64_t place, const Tensor *logits) {
  for (int64_t row = 0; row < logits->shape[0]; row++) {
    Tensor from = logits_at(logits, row, logits->shape[1] - 1), to = logits_at(shown, row, place);
    for (int64_t i = 0; i < to.shape[0]; i++) tensor_set(&to, i, tensor_get(&from, i));
  }
}

static void add_predictions(Pool *pool, Reply *reply, Predictions *found) {
  const char *names[] = {"top_token", "top_logit", "token_loss"};
  const Tensor *tables[] = {&found->token, &found->logit, &found->loss};
  for (size_t i = 0; i < COUNT(names); i++) {
    Tensor filled = columns_of(pool, tables[i], 0, found->count);
    reply_add_tensor(reply, names[i], &filled);
  }
  found->step.shape[0] = found->count;
  reply_add_tensor(reply, "token_step", &found->step);
}

// What the model predicts along the prompt and its `continuation`. A decoder makes at least as many steps as are
// timed, and where its text ends sooner, it is given that text again.
static void add_forced_outputs(Pool *pool, const Generation *generation, Reply *reply) {
  const Json *settings = generation->settings;
  bool is_alone = json_at(settings, "encoder")->kind == JSON_NULL;
  OrtValue *continuation = feed_at(generation->feed, "continuation");
  if (!continuation) fail("the request has no continuation");
  Tensor prompt = prompt_of(pool, settings, generation->feed), forced = tensor_of(pool, continuation);
  Tensor text = joined(pool, &prompt, &forced), shown = {0};
  int64_t batch = prompt.shape[0], start = prompt.shape[1], count = forced.shape[1], shown_count = 0;
  if (is_alone && count < INTEGER_AT(settings, "new_tokens")) count = INTEGER_AT(settings, "new_tokens") - 1;
  Predictions found = {
      .token = matrix(pool, INT64, batch, start + count),
      .logit = matrix(pool, FLOAT32, batch, start + count),
      .loss = matrix(pool, FLOAT32, batch, start + count),
      .step = allocated(pool, (Tensor){.type = INT64, .rank = 1, .shape = {start + count}}),
  };
  Decoder *decoder = decoder_open(pool, generation->caller, settings, generation->feed, start + count, is_alone);
  for (int64_t step = 0; step <= count; step++) {
    Tensor tokens = step ? columns_of(pool, &text, (start + step - 1) % text.shape[1], 1) : prompt;
    Tensor logits = decoder_step(decoder, &tokens);
    int64_t positions = logits.shape[1], kept = is_alone ? positions : 1;
    if (kept > tokens.shape[1]) fail("the decoder gave logits for more positions than it was given tokens");
    if (step == 0) shown = room_for_shown(pool, &logits, count);
    if (step == 0 && is_alone && kept < start) predict_along_the_prompt(generation, &text, start - kept, &found);
    for (int64_t back = kept; back > 0; back--) {
      predict(&found, &logits, positions - back, &text, start + step - back + 1, step);
    }
    if (is_shown(step, count)) show(&shown, shown_count++, &logits);
  }
  reply_add_tensor(reply, "logits", &shown);
  add_predictions(pool, reply, &found);
}

static void make(void *bound) {
  const Generation *generation = bound;
  Pool pool = {0};
  greedy_tokens(&pool, generation, &generation->caller->token_ns);
  pool_release(&pool);
}

static Bound bind(Pool *pool, Caller *caller, const Json *request, Feed **feeds) {
  Generation *generation = NEW(pool, Generation, 1);
  *generation = (Generation){caller, json_at(request, "settings"), feeds[0]};
  return (Bound){make, generation};
}

static void outputs(Pool *pool, Caller *caller, const Json *request, Feed **feeds, Reply *reply) {
  Generation generation = {caller, json_at(request, "settings"), feeds[0]};
  if (INTEGER_AT(generation.settings, "with_predictions")) add_forced_outputs(pool, &generation, reply);
  if (INTEGER_AT(generation.settings, "with_tokens")) {
    Tensor generated = greedy_tokens(pool, &generation, NULL);
    reply_add_tensor(reply, "generated", &generated);
  }
}

const Loop GENERATION = {"generation", bind, outputs};
