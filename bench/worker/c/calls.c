// The loop of plain calls: one call, or several in order, each with its feed and any outputs of earlier ones.

#include "loop.h"

// An input that is an output of an earlier call.
typedef struct {
  OrtValue **input, **result;
} Passed;

typedef struct {
  Call call;
  Passed *passed;
  size_t passed_count;
  int64_t work_ns, wait_ns;
} Step;

typedef struct {
  Step *steps;
  size_t count;
} Steps;

// Ask for the outputs, and pass the RunOptions, that the user's program does.
static void take_options(Pool *pool, Call *call, const Json *given) {
  const Json *outputs = json_at(given, "outputs"), *entries = json_at(given, "run_options");
  if (outputs->count) {
    call->output_count = outputs->count;
    call->output_names = NEW(pool, const char *, outputs->count);
    call->results = NEW(pool, OrtValue *, outputs->count);
    for (size_t i = 0; i < outputs->count; i++) call->output_names[i] = json_text(&outputs->items[i]);
  }
  if (outputs->count || entries->count) call->options = create_run_options(pool);
  EACH(entry, entries) {
    if (!is(entry->key, "only_execute_path_to_fetches")) {
      must(ort.AddRunConfigEntry(call->options, entry->key, json_text(entry)));
    } else if (is(json_text(entry), "1")) {
      fail("ORT's C API has no only_execute_path_to_fetches");
    }
  }
}

static Steps *steps_of(Pool *pool, Caller *caller, const Json *calls, Feed **feeds, bool with_options) {
  Steps *steps = NEW(pool, Steps, 1);
  steps->steps = NEW(pool, Step, calls->count);
  EACH(call, calls) {
    const Json *earlier = json_at(call, "earlier");
    const Feed *feed = feeds[steps->count];
    Step *step = &steps->steps[steps->count];
    step->call = call_of(pool, session_named(caller, TEXT_AT(call, "session")), feed->count + earlier->count);
    for (size_t i = 0; i < feed->count; i++) call_add_input(&step->call, feed->names[i], feed->values[i]);
    if (with_options) take_options(pool, &step->call, json_at(call, "options"));
    step->passed = NEW(pool, Passed, earlier->count);
    EACH(source, earlier) {
      if ((uint64_t)INTEGER_AT(source, "call") >= steps->count) fail("an input comes from a call that is not earlier");
      Call *from = &steps->steps[INTEGER_AT(source, "call")].call;
      Passed *passed = &step->passed[step->passed_count++];
      passed->input = &step->call.inputs[call_add_input(&step->call, source->key, NULL)];
      passed->result = &from->results[call_output_position(from, TEXT_AT(source, "name"))];
    }
    if (calls->count > 1) {
      step->work_ns = 1e6 * NUMBER_AT(call, "work_ms");
      step->wait_ns = 1e6 * NUMBER_AT(call, "wait_ms");
    }
    steps->count++;
  }
  return steps;
}

// Replay the program's own work before a call, which holds a CPU and lets idle threads stop spinning.
static void leave_gap(const Step *step) {
  int64_t worked_ns = now_ns() + step->work_ns;
  while (now_ns() < worked_ns) continue;
  sleep_until(worked_ns + step->wait_ns);
}

static void make_in_order(Steps *steps) {
  for (Step *step = steps->steps; step < steps->steps + steps->count; step++) {
    if (step->work_ns || step->wait_ns) leave_gap(step);
    for (size_t i = 0; i < step->passed_count; i++) *step->passed[i].input = *step->passed[i].result;
    call_make(&step->call);
  }
}

static void release_results(Steps *steps) {
  for (size_t i = 0; i < steps->count; i++) call_release_results(&steps->steps[i].call);
}

static void make(void *steps) {
  make_in_order(steps);
  release_results(steps);
}

static Bound bind(Pool *pool, Caller *caller, const Json *request, Feed **feeds) {
  return (Bound){make, steps_of(pool, caller, json_at(request, "calls"), feeds, true)};
}

static void outputs(Pool *pool, Caller *caller, const Json *request, Feed **feeds, Reply *reply) {
  Steps *steps = steps_of(pool, caller, json_at(request, "calls"), feeds, false);
  make_in_order(steps);
  const Call *last = &steps->steps[steps->count - 1].call;
  for (size_t i = 0; i < last->output_count; i++) reply_add_value(reply, last->output_names[i], last->results[i]);
  release_results(steps);
}

const Loop CALLS = {"calls", bind, outputs};
