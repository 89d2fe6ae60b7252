// Calls whose outputs are the state of the next, as bench/worker/streams.py makes them.

#include <stdlib.h>
#include <string.h>

#include "loop.h"

// Where the state grows, the streams are spread over an early, a middle and a late chunk.
#define TIMED_CHUNKS 3

// The states of one caller's streams, which are served in turn. Each has `width` values.
typedef struct Streams {
  size_t count, width, next;
  OrtValue **states;
} Streams;

// One feed, split into chunks. The first inputs of `call` are the state.
typedef struct {
  Call call;
  const Json *settings;
  size_t *state_outputs;
  size_t chunk_count, next;
  // For each chunk, a value for each input.
  OrtValue **chunks;
  Streams *streams;
  bool grows, is_checked;
} Stream;

static OrtValue *copy_of(OrtValue *value) {
  Pool pool = {0};
  Tensor tensor = tensor_of(&pool, value);
  if (tensor.type == STRING) fail("the C worker keeps no state of strings");
  OrtValue *copy;
  must(ort.CreateTensorAsOrtValue(ort.allocator, tensor.shape, tensor.rank, tensor.type, &copy));
  if (tensor_bytes(&tensor)) memcpy(tensor_of(&pool, copy).data, tensor.data, tensor_bytes(&tensor));
  return copy;
}

static void release_states(Streams *streams) {
  for (size_t i = 0; i < streams->count * streams->width; i++) ort.ReleaseValue(streams->states[i]);
}

static Streams *streams_from(Pool *pool, OrtValue **start, size_t width, size_t count) {
  Streams *streams = NEW(pool, Streams, 1);
  *streams = (Streams){.count = count, .width = width, .states = NEW(pool, OrtValue *, count * width)};
  for (size_t i = 0; i < count * width; i++) streams->states[i] = copy_of(start[i % width]);
  return OWN(pool, streams, release_states);
}

// Give each chunk its part of the inputs that are not state. A scalar is the same in all of them.
static void split(Pool *pool, Stream *stream, size_t width) {
  const Call *call = &stream->call;
  Tensor *wholes = NEW(pool, Tensor, call->input_count);
  stream->chunk_count = 1;
  for (size_t i = width; i < call->input_count; i++) {
    wholes[i] = tensor_of(pool, call->inputs[i]);
    if (wholes[i].rank) stream->chunk_count = wholes[i].shape[0];
  }
  stream->chunks = NEW(pool, OrtValue *, stream->chunk_count * call->input_count);
  for (size_t chunk = 0; chunk < stream->chunk_count; chunk++) {
    for (size_t i = width; i < call->input_count; i++) {
      if (wholes[i].rank && (size_t)wholes[i].shape[0] <= chunk) fail("the inputs of a stream differ in length");
      Tensor part = wholes[i].rank ? tensor_part(wholes[i], chunk) : wholes[i];
      stream->chunks[chunk * call->input_count + i] = value_of(pool, &part);
    }
  }
}

static Stream *stream_of(Pool *pool, Caller *caller, const Json *request, const Feed *feed) {
  Stream *stream = NEW(pool, Stream, 1);
  stream->settings = json_at(request, "settings");
  const Json *state = json_at(stream->settings, "state"), *call = json_item(json_at(request, "calls"), 0);
  stream->call = call_of(pool, session_named(caller, TEXT_AT(call, "session")), feed->count);
  stream->state_outputs = NEW(pool, size_t, state->count);
  EACH(own, state) {
    if (!feed_at(feed, own->key)) fail("the stream has no first value of %s", own->key);
    size_t position = call_add_input(&stream->call, own->key, feed_at(feed, own->key));
    stream->state_outputs[position] = call_output_position(&stream->call, json_text(own));
  }
  for (size_t i = 0; i < feed->count; i++) call_add_input(&stream->call, feed->names[i], feed->values[i]);
  split(pool, stream, state->count);
  return stream;
}

static bool have_one_shape(OrtValue *one, OrtValue *other) {
  Pool pool = {0};
  Tensor tensors[] = {tensor_of(&pool, one), tensor_of(&pool, other)};
  pool_release(&pool);
  return tensor_has_shape_of(&tensors[0], &tensors[1]);
}

static void require_fit(const Stream *stream, size_t width) {
  const Call *call = &stream->call;
  for (size_t i = 0; i < width; i++) {
    size_t output = stream->state_outputs[i];
    if (!have_one_shape(call->results[output], call->inputs[i])) {
      fail("The state does not match: the output '%s' has another shape than the input '%s' that it feeds",
           call->output_names[output], call->input_names[i]);
    }
  }
}

// Call with the next chunk and the next stream's state, which is returned.
static OrtValue **call_next(Stream *stream) {
  Call *call = &stream->call;
  Streams *streams = stream->streams;
  OrtValue **state = &streams->states[streams->next++ % streams->count * streams->width];
  OrtValue **chunk = &stream->chunks[stream->next++ % stream->chunk_count * call->input_count];
  for (size_t i = 0; i < call->input_count; i++) call->inputs[i] = i < streams->width ? state[i] : chunk[i];
  call_make(call);
  return state;
}

// Move the outputs that are state out of the call's results. One output can feed several inputs.
static void feed_back(Stream *stream, OrtValue **state) {
  OrtValue **results = stream->call.results;
  for (size_t i = 0; i < stream->streams->width; i++) {
    size_t first = 0;
    while (stream->state_outputs[first] != stream->state_outputs[i]) first++;
    ort.ReleaseValue(state[i]);
    state[i] = first == i ? results[stream->state_outputs[i]] : copy_of(state[first]);
    results[stream->state_outputs[i]] = NULL;
  }
}

static void make(void *bound) {
  Stream *stream = bound;
  OrtValue **state = call_next(stream);
  if (!stream->is_checked) require_fit(stream, stream->streams->width);
  stream->is_checked = true;
  // If a state that grows were fed back, a faster Plan would reach costlier chunks.
  if (!stream->grows) feed_back(stream, state);
  call_release_results(&stream->call);
}

static Bound bind(Pool *pool, Caller *caller, const Json *request, Feed **feeds) {
  Stream *stream = stream_of(pool, caller, request, feeds[0]);
  size_t width = json_at(stream->settings, "state")->count, count = caller->stream_count;
  stream->grows = INTEGER_AT(stream->settings, "grows");
  stream->is_checked = stream->grows || INTEGER_AT(stream->settings, "changes_shape");
  if (stream->grows) {
    stream->chunk_count = 1;
    count = (count + TIMED_CHUNKS - 1) / TIMED_CHUNKS;
  }
  // Frames of another size have a state of another size, and so are other streams.
  bool fits = caller->streams && !stream->grows;
  for (size_t i = 0; fits && i < width; i++) fits = have_one_shape(stream->call.inputs[i], caller->streams->states[i]);
  stream->streams = fits ? caller->streams : streams_from(pool, stream->call.inputs, width, count);
  if (!caller->streams) caller->streams = stream->streams;
  return (Bound){make, stream};
}

// Add the chunks as one tensor, or as one for each where their shapes differ.
static void add_stacked(Pool *pool, Reply *reply, const char *name, const Tensor *chunks, size_t count) {
  bool are_alike = true;
  for (size_t i = 0; i < count; i++) are_alike = are_alike && tensor_has_shape_of(&chunks[i], chunks);
  if (are_alike) {
    Tensor stacked = tensor_with_first_axis(chunks[0], count);
    size_t size = tensor_bytes(chunks);
    tensor_allocate(pool, &stacked);
    for (size_t i = 0; size && i < count; i++) memcpy((char *)stacked.data + i * size, chunks[i].data, size);
    reply_add_tensor(reply, name, &stacked);
    return;
  }
  for (size_t i = 0; i < count; i++) {
    Text numbered = {0};
    Tensor alone = tensor_with_first_axis(chunks[i], 1);
    text_print(&numbered, "%s[%zu]", name, i);
    reply_add_tensor(reply, numbered.bytes, &alone);
    text_free(&numbered);
  }
}

// The outputs of all chunks of one stream from its start, and the last state. Each has an axis of chunks.
static void outputs(Pool *pool, Caller *caller, const Json *request, Feed **feeds, Reply *reply) {
  Stream *stream = stream_of(pool, caller, request, feeds[0]);
  Call *call = &stream->call;
  size_t width = json_at(stream->settings, "state")->count, count = stream->chunk_count;
  stream->streams = streams_from(pool, call->inputs, width, 1);
  // Those of an output that is state keep the type 0.
  Tensor *seen = NEW(pool, Tensor, call->output_count * count);
  for (size_t chunk = 0; chunk < count; chunk++) {
    feed_back(stream, call_next(stream));
    for (size_t i = 0; i < call->output_count; i++) {
      if (call->results[i]) seen[i * count + chunk] = tensor_of(pool, OWN(pool, call->results[i], ort.ReleaseValue));
      call->results[i] = NULL;
    }
  }
  for (size_t i = 0; i < call->output_count; i++) {
    if (seen[i * count].type) add_stacked(pool, reply, call->output_names[i], &seen[i * count], count);
  }
  for (size_t i = 0; i < width; i++) {
    Tensor last = tensor_of(pool, stream->streams->states[i]);
    add_stacked(pool, reply, call->output_names[stream->state_outputs[i]], &last, 1);
  }
}

const Loop STREAM = {"stream", bind, outputs};
