#include "placement.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files.h"

#define MOST_BITS 4096
#define WORD_BITS (8 * sizeof(long))
#define MOST_POLICIES 8
enum { BIND = 2, INTERLEAVE = 3 };

typedef struct {
  unsigned long words[MOST_BITS / WORD_BITS];
} Mask;

static Mask mask_of(const Json *numbers) {
  Mask mask = {0};
  EACH(number, numbers) {
    if ((uint64_t)number->integer >= MOST_BITS) fail("the worker counts only up to %d CPUs or nodes", MOST_BITS);
    mask.words[number->integer / WORD_BITS] |= 1ul << number->integer % WORD_BITS;
  }
  return mask;
}

static pid_t thread_at(const char *path) { return strtol(strrchr(path, '/') + 1, NULL, 10); }

static void set_cpus(const char *thread, void *mask) {
  if (sched_setaffinity(thread_at(thread), sizeof(Mask), mask) && errno != ESRCH) {
    fail("cannot keep the threads on their CPUs: %s", strerror(errno));
  }
}

void place_process(const Json *replica) {
  const Json *memory = json_at(replica, "memory"), *cpus = json_at(replica, "cpus");
  if (memory->kind != JSON_NULL) {
    Mask nodes = mask_of(json_at(memory, "nodes"));
    long policy = is(TEXT_AT(memory, "mode"), "bind") ? BIND : INTERLEAVE;
    if (syscall(SYS_set_mempolicy, policy, nodes.words, (long)MOST_BITS)) fail("set_mempolicy: %s", strerror(errno));
  }
  Mask mask = mask_of(cpus);
  if (cpus->count) visit_entries("/proc/self/task", "*", set_cpus, &mask);
}

static void write_cpus(const char *thread, void *json) {
  Mask mask = {0};
  if (sched_getaffinity(thread_at(thread), sizeof mask, (void *)&mask)) return;
  json_write(json, "[");
  for (size_t cpu = 0; cpu < MOST_BITS; cpu++) {
    if (mask.words[cpu / WORD_BITS] >> cpu % WORD_BITS & 1) json_write(json, "%zu", cpu);
  }
  json_close(json, ']');
}

static void write_peak(Text *json) {
  Text status = {0};
  const char *line = text_read(&status, "/proc/self/status", 0, SIZE_MAX) ? strstr(status.bytes, "VmHWM:") : NULL;
  if (!line && status.size) line = strstr(status.bytes, "VmRSS:");
  json_write(json, "\"peak_bytes\": %lld", line ? 1024 * strtoll(line + strlen("VmHWM:"), NULL, 10) : 0);
  text_free(&status);
}

// The commonest policy and the nodes of private memory. Mapped files lie wherever the page cache first put them.
static void write_memory(Text *json) {
  Pool pool = {0};
  Text maps = {0};
  long long *pages = NEW(&pool, long long, MOST_BITS);
  const char *policies[MOST_POLICIES];
  size_t uses[MOST_POLICIES] = {0}, count = 0, commonest = 0;
  char *rest = text_read(&maps, "/proc/self/numa_maps", 0, SIZE_MAX) ? maps.bytes : NULL;
  for (char *line; (line = strsep(&rest, "\n"));) {
    if (!strstr(line, " anon=") || strstr(line, " file=")) continue;
    strsep(&line, " ");
    const char *policy = strsep(&line, " ");
    size_t position = position_of(policy, policies, count);
    if (position == count && count < MOST_POLICIES) policies[count++] = policy;
    if (position < count && ++uses[position] > uses[commonest]) commonest = position;
    for (char *word, *end; (word = strsep(&line, " "));) {
      long node = *word == 'N' ? strtol(word + 1, &end, 10) : -1;
      if (node >= 0 && node < MOST_BITS && *end == '=') pages[node] += strtoll(end + 1, NULL, 10);
    }
  }
  json_write_key(json, "memory_policy");
  if (count) {
    json_write_text(json, policies[commonest]);
  } else {
    json_write(json, "null");
  }
  json_write(json, "\"pages_by_node\": {");
  for (int node = 0; node < MOST_BITS; node++) {
    if (pages[node]) json_write(json, "\"%d\": %lld", node, pages[node]);
  }
  json_close(json, '}');
  text_free(&maps);
  pool_release(&pool);
}

void write_process_facts(Text *json) {
  write_peak(json);
  json_write(json, "\"masks\": [");
  visit_entries("/proc/self/task", "*", write_cpus, json);
  json_close(json, ']');
  write_memory(json);
}
