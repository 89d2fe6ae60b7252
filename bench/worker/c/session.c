#include "session.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "values.h"

#define WARNINGS 2
#define PARALLEL 1

OrtEnv *create_environment(Pool *pool, const Json *launch) {
  OrtEnv *environment;
  if (json_at(launch, "global_threads")->kind == JSON_NULL) {
    must(ort.CreateEnv(WARNINGS, "bench", &environment));
  } else {
    OrtThreadingOptions *threads;
    must(ort.CreateThreadingOptions(&threads));
    must(ort.SetGlobalIntraOpNumThreads(threads, INTEGER_AT(launch, "global_threads")));
    must(ort.SetGlobalInterOpNumThreads(threads, 1));
    must(ort.CreateEnvWithGlobalThreadPools(WARNINGS, "bench", threads, &environment));
    ort.ReleaseThreadingOptions(threads);
  }
  must(ort.DisableTelemetryEvents(environment));
  if (INTEGER_AT(launch, "shared_arena")) must(ort.CreateAndRegisterAllocator(environment, ort.cpu_memory, NULL));
  return OWN(pool, environment, ort.ReleaseEnv);
}

static unsigned level_named(const char *name) {
  if (is(name, "ORT_DISABLE_ALL")) return 0;
  if (is(name, "ORT_ENABLE_BASIC")) return 1;
  if (is(name, "ORT_ENABLE_EXTENDED")) return 2;
  if (is(name, "ORT_ENABLE_ALL")) return 99;
  fail("the C worker does not know the level %s", name);
}

// Set one attribute of Python's SessionOptions. `all` are the session's others.
static OrtStatus *set_option(OrtSessionOptions *options, const Json *option, const Json *all) {
  const char *name = option->key;
  int number = option->integer;
  if (is(name, "intra_op_num_threads")) return ort.SetIntraOpNumThreads(options, number);
  if (is(name, "inter_op_num_threads")) return ort.SetInterOpNumThreads(options, number);
  if (is(name, "execution_mode")) {
    return is(json_text(option), "ORT_PARALLEL") ? ort.SetSessionExecutionMode(options, PARALLEL) : NULL;
  }
  if (is(name, "graph_optimization_level")) {
    return ort.SetSessionGraphOptimizationLevel(options, level_named(json_text(option)));
  }
  if (is(name, "enable_cpu_mem_arena")) return number ? NULL : ort.DisableCpuMemArena(options);
  if (is(name, "enable_mem_pattern")) return number ? NULL : ort.DisableMemPattern(options);
  if (is(name, "use_per_session_threads")) return number ? NULL : ort.DisablePerSessionThreads(options);
  if (is(name, "optimized_model_filepath")) return ort.SetOptimizedModelFilePath(options, json_text(option));
  if (is(name, "log_severity_level")) return ort.SetSessionLogSeverityLevel(options, number);
  if (is(name, "enable_profiling")) {
    return number ? ort.EnableProfiling(options, TEXT_AT(all, "profile_file_prefix")) : NULL;
  }
  if (is(name, "profile_file_prefix")) return NULL;
  fail("the C worker does not know the option %s", name);
}

// Give each thread of ORT's pool one CPU. ORT counts CPUs from 1.
static void pin_pool(OrtSessionOptions *options, const Json *pins) {
  Text cpus = {0};
  EACH(cpu, pins) {
    text_print(&cpus, "%s%d", cpus.size ? ";" : "", (int)cpu->integer + 1);
  }
  if (cpus.size) must(ort.AddSessionConfigEntry(options, "session.intra_op_thread_affinities", cpus.bytes));
  text_free(&cpus);
}

static void add_nnapi(Pool *pool, OrtSessionOptions *options, const Json *given) {
  // Each is one bit of the flags, from the lowest.
  static const char *const FLAGS[] = {"use_fp16", "use_nchw", "cpu_disabled", "cpu_only"};
  uint32_t flags = 0;
  EACH(option, given) {
    size_t bit = position_of(option->key, FLAGS, COUNT(FLAGS));
    if (bit == COUNT(FLAGS)) fail("NNAPI has no option %s", option->key);
    if (is(json_as_text(pool, option), "1")) flags |= 1u << bit;
  }
  if (!ort.AppendNnapi) fail("this build of ONNX Runtime has no NNAPI");
  must(ort.AppendNnapi(options, flags));
}

// Unlike Python's binding, the C API never falls back: it fails where it cannot start a provider.
static void add_provider(Pool *pool, OrtSessionOptions *options, const Json *entry) {
  const char *name = TEXT_AT(entry, "name");
  const Json *given = json_at(entry, "options");
  if (is(name, "NnapiExecutionProvider")) {
    add_nnapi(pool, options, given);
  } else if (is(name, "XnnpackExecutionProvider")) {
    const char **keys = NEW(pool, const char *, given->count), **values = NEW(pool, const char *, given->count);
    for (size_t i = 0; i < given->count; i++) {
      keys[i] = given->items[i].key;
      values[i] = json_as_text(pool, &given->items[i]);
    }
    must(ort.SessionOptionsAppendExecutionProvider(options, "XNNPACK", keys, values, given->count));
  } else if (!is(name, "CPUExecutionProvider")) {
    fail("the C worker cannot start %s", name);
  } else if (given->count) {
    fail("the C worker gives %s no options", name);
  }
}

static OrtSessionOptions *create_options(Pool *pool, const Json *spec, const Json *pins) {
  OrtSessionOptions *options;
  must(ort.CreateSessionOptions(&options));
  const Json *attributes = json_at(spec, "options");
  EACH(option, attributes) {
    must(set_option(options, option, attributes));
  }
  EACH(entry, json_at(spec, "config_entries")) {
    must(ort.AddSessionConfigEntry(options, entry->key, json_text(entry)));
  }
  EACH(dim, json_at(spec, "fixed_dims")) {
    must(ort.AddFreeDimensionOverrideByName(options, dim->key, dim->integer));
  }
  EACH(library, json_at(spec, "custom_ops")) {
    must(ort.RegisterCustomOpsLibrary_V2(options, json_text(library)));
  }
  pin_pool(options, pins);
  EACH(entry, json_at(spec, "providers")) {
    add_provider(pool, options, entry);
  }
  return OWN(pool, options, ort.ReleaseSessionOptions);
}

static Ends read_ends(Pool *pool, const OrtSession *session, bool are_inputs) {
  Ends ends;
  must((are_inputs ? ort.SessionGetInputCount : ort.SessionGetOutputCount)(session, &ends.count));
  ends.names = NEW(pool, const char *, ends.count);
  ends.tensors = NEW(pool, Tensor, ends.count);
  for (size_t i = 0; i < ends.count; i++) {
    char *name;
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    must((are_inputs ? ort.SessionGetInputName : ort.SessionGetOutputName)(session, i, ort.allocator, &name));
    must((are_inputs ? ort.SessionGetInputTypeInfo : ort.SessionGetOutputTypeInfo)(session, i, &type));
    must(ort.CastTypeInfoToTensorInfo(type, &info));
    ends.names[i] = ort_own_text(pool, name);
    if (info) ends.tensors[i] = tensor_described_by(info);
    ort.ReleaseTypeInfo(type);
  }
  return ends;
}

Session build_session(Pool *pool, OrtEnv *environment, const Json *plan, const Json *pins) {
  const Json *spec = json_at(plan, "session"), *call = json_at(plan, "call");
  if (INTEGER_AT(call, "io_binding") || INTEGER_AT(call, "max_batch") > 1) {
    fail("the C worker has neither I/O binding nor batches");
  }
  Session session = {.name = plan->key};
  OrtSessionOptions *options = create_options(pool, spec, pins);
  const char *model = TEXT_AT(spec, "model");
  if (INTEGER_AT(spec, "from_bytes")) {
    // A config entry can have the session go on using these bytes.
    Text bytes = {0};
    if (!text_read(&bytes, model, 0, SIZE_MAX)) fail("cannot read %s: %s", model, strerror(errno));
    pool_own(pool, bytes.bytes, free);
    must(ort.CreateSessionFromArray(environment, bytes.bytes, bytes.size, options, &session.ort));
  } else {
    must(ort.CreateSession(environment, model, options, &session.ort));
  }
  OWN(pool, session.ort, ort.ReleaseSession);
  session.inputs = read_ends(pool, session.ort, true);
  session.outputs = read_ends(pool, session.ort, false);
  if (INTEGER_AT(call, "shrinks_arena")) {
    session.run_options = create_run_options(pool);
    must(ort.AddRunConfigEntry(session.run_options, "memory.enable_memory_arena_shrinkage", "cpu:0"));
  }
  return session;
}

OrtRunOptions *create_run_options(Pool *pool) {
  OrtRunOptions *options;
  must(ort.CreateRunOptions(&options));
  return OWN(pool, options, ort.ReleaseRunOptions);
}

Call call_of(Pool *pool, Session *session, size_t most_inputs) {
  return (Call){
      .session = session,
      .options = session->run_options,
      .input_names = NEW(pool, const char *, most_inputs),
      .inputs = NEW(pool, OrtValue *, most_inputs),
      .output_count = session->outputs.count,
      .output_names = session->outputs.names,
      .results = NEW(pool, OrtValue *, session->outputs.count),
  };
}

size_t call_add_input(Call *call, const char *name, OrtValue *value) {
  size_t position = position_of(name, call->input_names, call->input_count);
  if (position == call->input_count) call->input_count++;
  call->input_names[position] = name;
  call->inputs[position] = value;
  return position;
}

size_t call_output_position(const Call *call, const char *name) {
  size_t position = position_of(name, call->output_names, call->output_count);
  if (position == call->output_count) fail("the call of %s has no output %s", call->session->name, name);
  return position;
}

void call_make(Call *call) {
  Session *session = call->session;
  int64_t began = session->is_timed ? now_ns() : 0;
  must(ort.Run(session->ort, call->options, call->input_names, (const OrtValue *const *)call->inputs, call->input_count,
               call->output_names, call->output_count, call->results));
  if (session->is_timed) session->spent_ns += now_ns() - began;
}

void call_release_results(Call *call) {
  for (size_t i = 0; i < call->output_count; i++) {
    ort.ReleaseValue(call->results[i]);
    call->results[i] = NULL;
  }
}
