// A tensor's type, shape and bytes, which it does not own.
#pragma once

#include "base.h"

#define MOST_AXES 16

// ONNX's numbers for the types that numpy has too.
typedef enum {
  FLOAT32 = 1,
  UINT8,
  INT8,
  UINT16,
  INT16,
  INT32,
  INT64,
  STRING,
  BOOL,
  FLOAT16,
  FLOAT64,
  UINT32,
  UINT64,
} Type;

typedef struct {
  Type type;
  size_t rank;
  int64_t shape[MOST_AXES];
  // For strings, an array of `const char *`.
  void *data;
} Tensor;

Type type_named(const char *name);
const char *type_name(Type type);

void tensor_add_axis(Tensor *tensor, int64_t size);
Tensor tensor_with_first_axis(Tensor tensor, int64_t size);
// The part of a tensor at one position of its first axis.
Tensor tensor_part(Tensor tensor, int64_t position);
bool tensor_has_shape_of(const Tensor *one, const Tensor *other);
size_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);
// Give it bytes that are aligned for vector instructions, and not yet set.
void tensor_allocate(Pool *pool, Tensor *tensor);

double tensor_get(const Tensor *tensor, size_t position);
void tensor_set(Tensor *tensor, size_t position, double value);
Tensor tensor_converted(Pool *pool, const Tensor *given, Type type);
