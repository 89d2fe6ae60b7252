// Time a model with one float input of 8 elements, as a developer would by hand. It shares no code with bench.
// For each line of its input it prints the median of a block of calls, in nanoseconds.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CALLS 20000
#define CHECK(call) if (call) return 1

static long now(void) {
  struct timespec moment;
  clock_gettime(CLOCK_MONOTONIC, &moment);
  return moment.tv_sec * 1000000000L + moment.tv_nsec;
}

static int ascending(const void *one, const void *other) { return *(const long *)one - *(const long *)other; }

int main(int count, char **words) {
  const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv *environment;
  OrtSessionOptions *options;
  OrtSession *session;
  OrtMemoryInfo *memory;
  OrtValue *input;
  float values[8] = {0};
  int64_t shape[] = {8};
  const char *input_name = "x", *output_name = "y";
  CHECK(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "plain", &environment));
  CHECK(ort->CreateSessionOptions(&options));
  CHECK(ort->SetIntraOpNumThreads(options, 1));
  CHECK(ort->CreateSession(environment, words[1], options, &session));
  CHECK(ort->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  CHECK(ort->CreateTensorWithDataAsOrtValue(memory, values, sizeof values, shape, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  static long times[CALLS];
  while (getchar() == '\n') {
    for (int i = 0; i < CALLS; i++) {
      OrtValue *output = NULL;
      long began = now();
      CHECK(ort->Run(session, NULL, &input_name, (const OrtValue *const *)&input, 1, &output_name, 1, &output));
      ort->ReleaseValue(output);
      times[i] = now() - began;
    }
    qsort(times, CALLS, sizeof *times, ascending);
    printf("%ld\n", times[CALLS / 2]);
    fflush(stdout);
  }
  return 0;
}
