// Stands for a build of ORT that no package has. It is the real library at REAL, except that it takes XNNPACK and
// NNAPI and prints what they were given. With MINIMAL it loads only ORT format.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { CREATE_STATUS = 0, CREATE_SESSION = 7, GET_PROVIDERS = 125, RELEASE_PROVIDERS = 126, APPEND = 216, ENTRIES = 240 };

typedef struct {
  void *const *(*GetApi)(uint32_t);
  const char *(*GetVersionString)(void);
} Base;

static void *const *real;
static void *table[ENTRIES];

static void *create_session(void *environment, const char *model, void *options, void **session) {
#ifdef MINIMAL
  if (strcmp(strrchr(model, '.'), ".ort") != 0) {
    return ((void *(*)(int, const char *))real[CREATE_STATUS])(2, "ONNX format model is not supported in this build.");
  }
#endif
  return ((void *(*)(void *, const char *, void *, void **))real[CREATE_SESSION])(environment, model, options, session);
}

static void *get_providers(const char ***names, int *count) {
  static const char *providers[] = {"NnapiExecutionProvider", "XnnpackExecutionProvider", "CPUExecutionProvider"};
  *names = providers;
  *count = 3;
  return NULL;
}

static void *release_providers(void) { return NULL; }

static void *append(void *options, const char *name, const char **keys, const char **values, size_t count) {
  for (size_t i = 0; i < count; i++) fprintf(stderr, "spy: %s %s=%s\n", name, keys[i], values[i]);
  return NULL;
}

void *OrtSessionOptionsAppendExecutionProvider_Nnapi(void *options, uint32_t flags) {
  fprintf(stderr, "spy: NNAPI %u\n", flags);
  return NULL;
}

static void *const *get_api(uint32_t version) { return table; }

const Base *OrtGetApiBase(void) {
  static Base base;
  base = *((const Base *(*)(void))dlsym(dlopen(REAL, RTLD_NOW), "OrtGetApiBase"))();
  real = base.GetApi(16);
  memcpy(table, real, sizeof table);
  table[CREATE_SESSION] = create_session;
  table[GET_PROVIDERS] = get_providers;
  table[RELEASE_PROVIDERS] = release_providers;
  table[APPEND] = append;
  base.GetApi = get_api;
  return &base;
}
