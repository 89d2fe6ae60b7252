// Answer the messages of bench. docs/protocol.md describes each.

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "main.h"
#include "placement.h"
#include "timing.h"

static const Loop *const LOOPS[] = {&CALLS, &STREAM, &GENERATION};

// What lasts from one message to the next.
static Pool lasting;
static Session *sessions;
static size_t session_count;
static Callers callers;
// A `Feed *` for each feed that the worker holds.
static Text held_feeds;

static void release_pool(void *pool) {
  pool_release(pool);
  free(pool);
}

// Keep a message, with all that has been made for it, until the worker ends.
static void keep(Message *message) {
  Text moved = {0};
  text_add(&moved, &message->pool, sizeof message->pool);
  pool_own(&lasting, moved.bytes, release_pool);
  message->pool = (Pool){0};
}

Session *session_named(const Caller *caller, const char *name) {
  for (size_t i = 0; i < caller->session_count; i++) {
    if (is(caller->sessions[i].name, name)) return &caller->sessions[i];
  }
  fail("there is no session %s", name);
}

static const Loop *loop_of(const Json *request) {
  for (size_t i = 0; i < COUNT(LOOPS); i++) {
    if (is(LOOPS[i]->name, TEXT_AT(request, "loop"))) return LOOPS[i];
  }
  fail("the C worker has no loop %s", TEXT_AT(request, "loop"));
}

static Feed *held_feed(const char *id) {
  Feed **feeds = (Feed **)held_feeds.bytes;
  for (size_t i = 0; i < held_feeds.size / sizeof *feeds; i++) {
    if (is(feeds[i]->id, id)) return feeds[i];
  }
  return NULL;
}

static Feed **feeds_of(Message *message, const Json *request, bool are_held) {
  const Json *calls = json_at(request, "calls");
  if (!calls->count) fail("a request has no call");
  Feed **feeds = NEW(&message->pool, Feed *, calls->count);
  for (size_t i = 0; i < calls->count; i++) {
    if ((feeds[i] = held_feed(TEXT_AT(&calls->items[i], "feed")))) continue;
    if (!(feeds[i] = feed_unpack(message, &calls->items[i]))) fail("a call names a feed that has not been sent");
    if (are_held) text_add(&held_feeds, &feeds[i], sizeof *feeds);
  }
  return feeds;
}

// Leave a few small blocks and holes of random sizes in the heap. Without ORT's arena, a peak of memory can differ by
// half with what lies there already, and would be the same in every worker.
static void litter_the_heap(void) {
  Pool holes = {0};
  srandom(now_ns());
  for (long count = random() % 64; count >= 0; count--)
    NEW(random() % 2 ? &lasting : &holes, char, 1024 + random() % 3072);
  pool_release(&holes);
}

static void write_seconds_since(int64_t began_ns, Reply *reply) {
  json_write(&reply->json, "\"seconds\": %.9f", (now_ns() - began_ns) / 1e9);
}

static void describe(Reply *reply) {
  char **providers;
  int count;
  must(ort.GetAvailableProviders(&providers, &count));
  json_write(&reply->json, "\"distributions\": [], \"plugins\": [], \"config_keys\": [], \"version\":");
  json_write_text(&reply->json, ort.version);
  json_write(&reply->json, "\"providers\": [");
  for (int i = 0; i < count; i++) json_write_text(&reply->json, providers[i]);
  json_close(&reply->json, ']');
  must(ort.ReleaseAvailableProviders(providers, count));
}

static void write_output_shapes(Text *json) {
  json_write(json, "\"output_shapes\": {");
  for (const Session *session = sessions; session < sessions + session_count; session++) {
    json_write_key(json, session->name);
    json_write(json, "{");
    for (size_t i = 0; i < session->outputs.count; i++) {
      json_write_key(json, session->outputs.names[i]);
      json_write_integers(json, session->outputs.tensors[i].shape, session->outputs.tensors[i].rank);
    }
    json_close(json, '}');
  }
  json_close(json, '}');
}

static void load(Message *message, Reply *reply) {
  const Json *launch = json_at(message->json, "launch"), *plans = json_at(message->json, "sessions");
  const Json *replica = json_item(json_at(launch, "replicas"), INTEGER_AT(message->json, "replica"));
  litter_the_heap();
  int64_t began_ns = now_ns();
  place_process(replica);
  OrtEnv *environment = create_environment(&message->pool, launch);
  json_write(&reply->json, "\"environment_seconds\": %.9f", (now_ns() - began_ns) / 1e9);
  began_ns = now_ns();
  sessions = NEW(&message->pool, Session, plans->count);
  session_count = plans->count;
  for (size_t i = 0; i < plans->count; i++) {
    sessions[i] = build_session(&message->pool, environment, &plans->items[i], json_at(replica, "pins"));
  }
  write_seconds_since(began_ns, reply);
  write_output_shapes(&reply->json);
  keep(message);
}

static void first_call(Message *message, Reply *reply) {
  Pool *pool = &message->pool;
  const Json *requests = json_at(message->json, "requests"), *streams = json_at(message->json, "streams");
  callers = (Callers){NEW(pool, Caller, streams->count), streams->count, requests->count};
  for (size_t number = 0; number < callers.count; number++) {
    Caller *caller = &callers.each[number];
    *caller = (Caller){.sessions = sessions, .session_count = session_count};
    caller->stream_count = streams->items[number].integer;
    caller->requests = NEW(pool, Bound, requests->count);
    OWN(pool, &caller->token_ns, text_free);
    for (size_t i = 0; i < requests->count; i++) {
      const Json *request = &requests->items[i];
      caller->requests[i] = loop_of(request)->bind(pool, caller, request, feeds_of(message, request, true));
    }
  }
  size_t position = INTEGER_AT(message->json, "first");
  if (!callers.count || position >= requests->count) fail("there is no first request to make");
  Bound first = callers.each[0].requests[position];
  int64_t began_ns = now_ns();
  first.make(first.state);
  write_seconds_since(began_ns, reply);
  keep(message);
}

static void outputs(Message *message, Reply *reply) {
  const Json *request = json_at(message->json, "request");
  Caller caller = {.sessions = sessions, .session_count = session_count};
  loop_of(request)->outputs(&message->pool, &caller, request, feeds_of(message, request, false), reply);
}

static void time_sessions(Reply *reply) {
  for (size_t i = 0; i < session_count; i++) sessions[i].is_timed = true;
  for (size_t i = 0; i < callers.request_count; i++) callers.each->requests[i].make(callers.each->requests[i].state);
  json_write(&reply->json, "\"seconds\": {");
  for (Session *session = sessions; session < sessions + session_count; session++) {
    json_write_key(&reply->json, session->name);
    json_write(&reply->json, "%.9f", session->spent_ns / 1e9);
    session->is_timed = false;
    session->spent_ns = 0;
  }
  json_close(&reply->json, '}');
}

static void end_profiling(Message *message, Reply *reply) {
  json_write(&reply->json, "\"assignment\": [], \"files\": {");
  for (size_t i = 0; i < session_count; i++) {
    char *path;
    must(ort.SessionEndProfiling(sessions[i].ort, ort.allocator, &path));
    const char *slash = strrchr(ort_own_text(&message->pool, path), '/');
    json_write_key(&reply->json, sessions[i].name);
    json_write_text(&reply->json, slash ? slash + 1 : path);
  }
  json_close(&reply->json, '}');
}

static void answer(Message *message, Reply *reply) {
  const char *op = TEXT_AT(message->json, "op");
  if (is(op, "describe")) {
    describe(reply);
  } else if (is(op, "describe_provider")) {
    json_write(&reply->json, "\"devices\": [], \"unknown_keys\": []");
  } else if (is(op, "load")) {
    load(message, reply);
  } else if (is(op, "first_call")) {
    first_call(message, reply);
  } else if (is(op, "back_to_back")) {
    back_to_back(message, &callers, reply);
  } else if (is(op, "paced")) {
    paced(message, &callers, reply);
  } else if (is(op, "outputs")) {
    outputs(message, reply);
  } else if (is(op, "read_back")) {
    write_process_facts(&reply->json);
    json_write(&reply->json, "\"assignment\": []");
  } else if (is(op, "end_profiling")) {
    end_profiling(message, reply);
  } else if (is(op, "time_sessions")) {
    time_sessions(reply);
  } else if (is(op, "bandwidth")) {
    bandwidth(message, reply);
  } else {
    fail("the C worker does not know the message %s", op);
  }
}

void serve(const char *library) {
  // When memory runs out, the kernel should end this process, and not the user's other work.
  int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (score >= 0) {
    write_all(score, "1000", 4);
    close(score);
  }
  const char *problem = ort_open(&lasting, library);
  wire_open();
  for (Message message; wire_read(&message); pool_release(&message.pool)) {
    if (problem) fail("%s", problem);
    Reply reply = {0};
    answer(&message, &reply);
    wire_write(&reply);
  }
  text_free(&held_feeds);
  pool_release(&lasting);
}
