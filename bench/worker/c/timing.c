#include "timing.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files.h"

// In one measurement of bandwidth, so that starting the threads does not count.
#define READ_BYTES 500000000
#define READ_TRIES 5

// What one thread does in a block, and what it records.
typedef struct {
  const Json *message;
  Caller *caller;
  size_t number;
  int64_t start_ns, end_ns, busy_ns;
  // These two hold int64_t.
  Text latency_ns, served;
  // Under a schedule, the number of arrivals that the callers of all replicas have taken.
  uint32_t *taken;
  // For bandwidth, the memory to read.
  const uint64_t *words;
} Turn;

static Turn *turns_of(Message *message, const Callers *callers) {
  if (!callers->count) fail("the worker has been given no request");
  EACH(position, json_at(message->json, "order")) {
    if ((uint64_t)position->integer >= callers->request_count) fail("the order names a request that is not held");
  }
  Turn *turns = NEW(&message->pool, Turn, callers->count);
  for (size_t i = 0; i < callers->count; i++) {
    turns[i] = (Turn){.message = message->json, .caller = &callers->each[i], .number = i};
  }
  return turns;
}

// Run the turns from `start_ns`, or at once if that has passed, and return their CPU time.
static double together(Pool *pool, void *(*work)(void *), Turn *turns, size_t count, int64_t start_ns) {
  pthread_t *threads = NEW(pool, pthread_t, count);
  // A link can deliver the message after that moment, and its delay is no part of any request.
  if (start_ns < now_ns()) start_ns = now_ns();
  sleep_until(start_ns);
  double before_s = process_cpu_s();
  for (size_t i = 0; i < count; i++) turns[i].start_ns = start_ns;
  for (size_t i = 1; i < count; i++) {
    if (pthread_create(&threads[i], NULL, work, &turns[i])) fail("cannot start %zu calling threads", count);
  }
  work(&turns[0]);
  for (size_t i = 1; i < count; i++) pthread_join(threads[i], NULL);
  return process_cpu_s() - before_s;
}

static void record(Text *values, int64_t value) { text_add(values, &value, sizeof value); }

static void write_recorded(Text *json, const char *key, Text *values) {
  json_write_key(json, key);
  json_write_integers(json, (const int64_t *)values->bytes, values->size / sizeof(int64_t));
  text_free(values);
}

static void run_block(Message *message, void *(*work)(void *), Turn *turns, size_t count, Reply *reply) {
  for (size_t i = 0; i < count; i++) text_free(&turns[i].caller->token_ns);
  double cpu_s = together(&message->pool, work, turns, count, INTEGER_AT(message->json, "start_ns"));
  Text *json = &reply->json;
  json_write(json, "\"cpu_s\": %.9f, \"callers\": [", cpu_s);
  for (Turn *turn = turns; turn < turns + count; turn++) {
    double busy_s = turn->busy_ns / 1e9;
    json_write(json, "{\"elapsed_s\": %.9f", (turn->end_ns - turn->start_ns) / 1e9);
    if (turn->taken) {
      size_t served = turn->served.size / sizeof(int64_t);
      json_write(json, "\"busy_s\": %.9f, \"full_s\": %.9f, \"full_requests\": %zu", busy_s, busy_s, served);
      write_recorded(json, "served", &turn->served);
    }
    write_recorded(json, "latency_ns", &turn->latency_ns);
    write_recorded(json, "token_ns", &turn->caller->token_ns);
    json_close(json, '}');
  }
  json_close(json, ']');
}

// Go round the order until the time is up, and stop only after a multiple of `stride` requests.
static void *go_round(void *argument) {
  Turn *turn = argument;
  const Json *order = json_at(turn->message, "order");
  int64_t deadline_ns = turn->start_ns + 1e9 * NUMBER_AT(turn->message, "seconds");
  size_t stride = INTEGER_AT(turn->message, "stride"), made = 0;
  do {
    Bound request = turn->caller->requests[order->items[made++ % order->count].integer];
    int64_t began_ns = now_ns();
    request.make(request.state);
    turn->end_ns = now_ns();
    record(&turn->latency_ns, turn->end_ns - began_ns);
  } while (turn->end_ns < deadline_ns || made % stride);
  return NULL;
}

void back_to_back(Message *message, const Callers *callers, Reply *reply) {
  Turn *turns = turns_of(message, callers);
  Bound first = callers->each[0].requests[json_item(json_at(message->json, "order"), 0)->integer];
  for (int64_t i = 0; i < INTEGER_AT(message->json, "warm"); i++) first.make(first.state);
  run_block(message, go_round, turns, callers->count, reply);
}

// Take the oldest arrival whenever this caller is free. A stream stays with its caller, who has a queue of its own.
static void *serve_arrivals(void *argument) {
  Turn *turn = argument;
  const Json *arrivals = json_at(turn->message, "arrivals_ns"), *order = json_at(turn->message, "order");
  const Json *owned = json_at(turn->message, "owned");
  const Json *own = owned->count ? json_item(json_item(owned, turn->number), 1) : NULL;
  int64_t give_up_ns = turn->start_ns + 1e9 * NUMBER_AT(turn->message, "give_up_s");
  for (size_t count = 0; now_ns() < give_up_ns; count++) {
    size_t ticket = own ? count : __atomic_fetch_add(turn->taken, 1, __ATOMIC_RELAXED);
    if (ticket >= (own ? own : arrivals)->count) break;
    int64_t arrival = own ? own->items[ticket].integer : (int64_t)ticket;
    int64_t due_ns = turn->start_ns + json_item(arrivals, arrival)->integer;
    Bound request = turn->caller->requests[json_item(order, arrival)->integer];
    sleep_until(due_ns);
    int64_t began_ns = now_ns();
    request.make(request.state);
    int64_t ended_ns = now_ns();
    turn->busy_ns += ended_ns - began_ns;
    record(&turn->latency_ns, ended_ns - due_ns);
    record(&turn->served, arrival);
  }
  // Idle threads that spin are part of the cost, so the block lasts its whole time.
  sleep_until(turn->start_ns + 1e9 * NUMBER_AT(turn->message, "seconds"));
  turn->end_ns = now_ns();
  return NULL;
}

static void unmap_counter(void *counter) { munmap(counter, sizeof(uint32_t)); }

// The counter that replicas share, in a file.
static uint32_t *shared_counter(Pool *pool, const char *path) {
  make_parents(path);
  int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  void *counter = MAP_FAILED;
  if (file >= 0 && ftruncate(file, sizeof(uint32_t)) == 0) {
    counter = mmap(NULL, sizeof(uint32_t), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  if (counter == MAP_FAILED) fail("cannot share a queue through %s: %s", path, strerror(errno));
  close(file);
  return pool_own(pool, counter, unmap_counter);
}

void paced(Message *message, const Callers *callers, Reply *reply) {
  if (json_at(message->json, "batches")->count) fail("the C worker makes no batches");
  const char *tickets = TEXT_AT(message->json, "tickets");
  uint32_t *taken = *tickets ? shared_counter(&message->pool, tickets) : NEW(&message->pool, uint32_t, 1);
  Turn *turns = turns_of(message, callers);
  for (size_t i = 0; i < callers->count; i++) turns[i].taken = taken;
  run_block(message, serve_arrivals, turns, callers->count, reply);
}

static size_t words_of_each(const Json *message) {
  return INTEGER_AT(message, "size") / INTEGER_AT(message, "threads") / sizeof(uint64_t) + 1;
}

static int64_t passes_of(const Json *message) { return READ_BYTES / (INTEGER_AT(message, "size") + 1) + 1; }

static void *read_memory(void *argument) {
  Turn *turn = argument;
  size_t count = words_of_each(turn->message);
  for (int64_t pass = passes_of(turn->message); pass > 0; pass--) {
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++) sum += turn->words[i];
    // This has the compiler keep each pass.
    __asm__ volatile("" : : "r"(sum) : "memory");
  }
  turn->end_ns = now_ns();
  return NULL;
}

void bandwidth(Message *message, Reply *reply) {
  size_t threads = INTEGER_AT(message->json, "threads"), count = words_of_each(message->json);
  Turn *turns = NEW(&message->pool, Turn, threads);
  for (size_t i = 0; i < threads; i++) {
    // Pages that were never written are all one page.
    uint64_t *words = memset(NEW(&message->pool, uint64_t, count), 1, count * sizeof(uint64_t));
    turns[i] = (Turn){.message = message->json, .words = words};
  }
  double bytes = 1.0 * passes_of(message->json) * count * sizeof(uint64_t), most = 0;
  for (int tries = 0; tries < READ_TRIES; tries++) {
    together(&message->pool, read_memory, turns, threads, 0);
    double sum = 0;
    for (size_t i = 0; i < threads; i++) sum += 1e9 * bytes / (turns[i].end_ns - turns[i].start_ns);
    if (sum > most) most = sum;
  }
  json_write(&reply->json, "\"bytes_per_s\": %f", most);
}
