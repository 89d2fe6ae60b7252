// ORT's library, which is loaded while the worker runs. Its wheels have no headers, so the worker declares what it
// uses.
#pragma once

#include "base.h"

typedef struct OrtAllocator OrtAllocator;
typedef struct OrtArenaCfg OrtArenaCfg;
typedef struct OrtEnv OrtEnv;
typedef struct OrtMemoryInfo OrtMemoryInfo;
typedef struct OrtRunOptions OrtRunOptions;
typedef struct OrtSession OrtSession;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtThreadingOptions OrtThreadingOptions;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;

extern struct Ort {
#define X(position, result, name, parameters) result(*name) parameters;
#include "ort_functions.h"
#undef X
  // Null in a build without NNAPI.
  OrtStatus *(*AppendNnapi)(OrtSessionOptions *, uint32_t);
  const char *version;
  OrtAllocator *allocator;
  OrtMemoryInfo *cpu_memory;
} ort;

// Returns why the library cannot be used, or null.
const char *ort_open(Pool *pool, const char *path);
// Fail with ORT's own message, unless the status is that of success.
void must(OrtStatus *status);
// Take over a text that ORT's allocator has made.
const char *ort_own_text(Pool *pool, char *text);
