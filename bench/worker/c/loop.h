// The sessions as one thread calls them, and the contract of a loop, which makes a request out of calls.
#pragma once

#include "session.h"
#include "values.h"

// A request that is ready to be timed.
typedef struct {
  void (*make)(void *state);
  void *state;
} Bound;

typedef struct {
  Session *sessions;
  size_t session_count;
  // One for each request that the worker holds.
  Bound *requests;
  // The number of streams that it serves, and what the loop of streams keeps of them.
  size_t stream_count;
  struct Streams *streams;
  // The time of each token after the first, as int64_t, request after request.
  Text token_ns;
} Caller;

Session *session_named(const Caller *caller, const char *name);

// In these functions, `feeds` has the inputs of each call of the request.
typedef struct {
  const char *name;
  Bound (*bind)(Pool *pool, Caller *caller, const Json *request, Feed **feeds);
  // Make the request, and add the tensors that are checked to the reply.
  void (*outputs)(Pool *pool, Caller *caller, const Json *request, Feed **feeds, Reply *reply);
} Loop;

extern const Loop CALLS, STREAM, GENERATION;
