// Memory, text and clocks.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define NS 1000000000LL

// Reply with this error, and end the process.
__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);

// A pool owns things, and releases them together, newest first.
typedef struct {
  struct Owned *newest;
} Pool;
typedef void (*Release)(void *);

void *pool_own(Pool *pool, void *thing, Release release);
void *pool_zeros(Pool *pool, size_t count, size_t size);
void pool_release(Pool *pool);
#define NEW(pool, type, count) ((type *)pool_zeros(pool, count, sizeof(type)))
#define OWN(pool, thing, release) pool_own(pool, thing, (Release)(release))

// Bytes that grow. A zero always follows them.
typedef struct {
  char *bytes;
  size_t size, room;
} Text;

void text_add(Text *text, const void *bytes, size_t size);
__attribute__((format(printf, 2, 3))) void text_print(Text *text, const char *format, ...);
// Add up to `most` bytes of a file from `offset`. Returns false, with errno set, where it cannot be read.
bool text_read(Text *text, const char *path, int64_t offset, size_t most);
void text_free(Text *text);

bool is(const char *one, const char *other);
// The position of a name in a list, or `count` where it is not there.
size_t position_of(const char *name, const char *const *names, size_t count);

int64_t now_ns(void);
double process_cpu_s(void);
void sleep_until(int64_t moment_ns);
