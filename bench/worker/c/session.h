// Build the sessions of a Plan, as bench/worker/session.py does. A test holds the two to the same options.
#pragma once

#include "json.h"
#include "ort.h"
#include "tensor.h"

// The inputs or the outputs of a session. A dynamic size is -1.
typedef struct {
  size_t count;
  const char **names;
  Tensor *tensors;
} Ends;

typedef struct {
  const char *name;
  OrtSession *ort;
  Ends inputs, outputs;
  // Those of a call that has none of its own.
  OrtRunOptions *run_options;
  // Its time in calls is summed only while `is_timed`.
  bool is_timed;
  int64_t spent_ns;
} Session;

OrtEnv *create_environment(Pool *pool, const Json *launch);
// `plan` has a `session` and a `call`. `pins` has a CPU for each thread of ORT's pool.
Session build_session(Pool *pool, OrtEnv *environment, const Json *plan, const Json *pins);
OrtRunOptions *create_run_options(Pool *pool);

// One call. An entry of `results` is null, or else the value that ORT is to write into.
typedef struct {
  Session *session;
  OrtRunOptions *options;
  size_t input_count, output_count;
  const char **input_names, **output_names;
  OrtValue **inputs, **results;
} Call;

// A call with room for this many inputs, which asks for all outputs.
Call call_of(Pool *pool, Session *session, size_t most_inputs);
// Returns the input's position.
size_t call_add_input(Call *call, const char *name, OrtValue *value);
size_t call_output_position(const Call *call, const char *name);
void call_make(Call *call);
void call_release_results(Call *call);
