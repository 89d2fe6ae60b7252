#include "ort.h"

#include <dlfcn.h>
#include <stdlib.h>

// That of ORT 1.16.
#define API_VERSION 16
#define ARENA_ALLOCATOR 1
#define DEFAULT_MEMORY 0

typedef struct {
  void *const *(*GetApi)(uint32_t version);
  const char *(*GetVersionString)(void);
} OrtApiBase;

struct Ort ort;

const char *ort_open(Pool *pool, const char *path) {
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  void *library = dlopen(path, RTLD_NOW);
  if (!library) return dlerror();
  const OrtApiBase *(*get_base)(void) = dlsym(library, "OrtGetApiBase");
  if (!get_base) return "the library is not ONNX Runtime's";
  void *const *table = get_base()->GetApi(API_VERSION);
  if (!table) return "the library is older than ONNX Runtime 1.16";
#define X(position, result, name, parameters) ort.name = table[position];
#include "ort_functions.h"
#undef X
  ort.AppendNnapi = dlsym(library, "OrtSessionOptionsAppendExecutionProvider_Nnapi");
  ort.version = get_base()->GetVersionString();
  must(ort.GetAllocatorWithDefaultOptions(&ort.allocator));
  must(ort.CreateCpuMemoryInfo(ARENA_ALLOCATOR, DEFAULT_MEMORY, &ort.cpu_memory));
  OWN(pool, ort.cpu_memory, ort.ReleaseMemoryInfo);
  return NULL;
}

void must(OrtStatus *status) {
  if (status) fail("%s", ort.GetErrorMessage(status));
}

static void release_text(void *text) { must(ort.AllocatorFree(ort.allocator, text)); }

const char *ort_own_text(Pool *pool, char *text) { return pool_own(pool, text, release_text); }
