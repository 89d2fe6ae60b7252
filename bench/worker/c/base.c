#include "base.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct Owned {
  struct Owned *older;
  void *thing;
  Release release;
};

static void *present(void *memory) {
  if (!memory) fail("out of memory");
  return memory;
}

void *pool_own(Pool *pool, void *thing, Release release) {
  struct Owned *owned = present(malloc(sizeof *owned));
  *owned = (struct Owned){pool->newest, thing, release};
  pool->newest = owned;
  return thing;
}

void *pool_zeros(Pool *pool, size_t count, size_t size) {
  return pool_own(pool, present(calloc(count ? count : 1, size)), free);
}

void pool_release(Pool *pool) {
  while (pool->newest) {
    struct Owned *owned = pool->newest;
    pool->newest = owned->older;
    owned->release(owned->thing);
    free(owned);
  }
}

static char *room_for(Text *text, size_t size) {
  if (text->size + size >= text->room) {
    text->room = text->size + text->size / 2 + size + 64;
    text->bytes = present(realloc(text->bytes, text->room));
  }
  return text->bytes + text->size;
}

void text_add(Text *text, const void *bytes, size_t size) {
  char *end = room_for(text, size);
  if (size) memcpy(end, bytes, size);
  end[size] = 0;
  text->size += size;
}

void text_print(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  va_start(arguments, format);
  vsnprintf(room_for(text, size), size + 1, format, arguments);
  va_end(arguments);
  text->size += size;
}

bool text_read(Text *text, const char *path, int64_t offset, size_t most) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  char part[1 << 16];
  ssize_t count = offset && lseek(file, offset, SEEK_SET) < 0 ? -1 : 0;
  text_add(text, "", 0);
  while (count >= 0 && most && (count = read(file, part, most < sizeof part ? most : sizeof part)) > 0) {
    text_add(text, part, count);
    most -= count;
  }
  close(file);
  return count >= 0;
}

void text_free(Text *text) {
  free(text->bytes);
  *text = (Text){0};
}

bool is(const char *one, const char *other) { return strcmp(one, other) == 0; }

size_t position_of(const char *name, const char *const *names, size_t count) {
  size_t position = 0;
  while (position < count && !is(names[position], name)) position++;
  return position;
}

static int64_t read_clock(clockid_t clock) {
  struct timespec moment;
  clock_gettime(clock, &moment);
  return moment.tv_sec * NS + moment.tv_nsec;
}

int64_t now_ns(void) { return read_clock(CLOCK_MONOTONIC); }

double process_cpu_s(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID) / 1e9; }

void sleep_until(int64_t moment_ns) {
  struct timespec moment = {moment_ns / NS, moment_ns % NS};
  while (now_ns() < moment_ns) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &moment, NULL);
}
