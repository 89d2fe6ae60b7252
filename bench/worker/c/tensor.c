#include "tensor.h"

#include <stdlib.h>
#include <string.h>

// Each type that holds numbers, with its name and its C type.
#define NUMBERS(X)                \
  X(FLOAT32, "float32", float)    \
  X(UINT8, "uint8", uint8_t)      \
  X(INT8, "int8", int8_t)         \
  X(UINT16, "uint16", uint16_t)   \
  X(INT16, "int16", int16_t)      \
  X(INT32, "int32", int32_t)      \
  X(INT64, "int64", int64_t)      \
  X(BOOL, "bool", bool)           \
  X(FLOAT16, "float16", _Float16) \
  X(FLOAT64, "float64", double)   \
  X(UINT32, "uint32", uint32_t)   \
  X(UINT64, "uint64", uint64_t)

#define DESCRIBE(type, name, c_type) [type] = {name, sizeof(c_type)},
static const struct {
  const char *name;
  size_t size;
} TYPES[] = {NUMBERS(DESCRIBE)[STRING] = {"string", sizeof(char *)}};

Type type_named(const char *name) {
  for (Type type = FLOAT32; type <= UINT64; type++) {
    if (is(TYPES[type].name, name)) return type;
  }
  fail("the C worker takes no tensor of type %s", name);
}

static Type known(Type type) {
  if (type < FLOAT32 || type > UINT64) {
    fail("bench cannot read a tensor of complex numbers, bfloat16, float8 or 4 bits. Cast it to float in the model");
  }
  return type;
}

const char *type_name(Type type) { return TYPES[known(type)].name; }

void tensor_add_axis(Tensor *tensor, int64_t size) {
  if (tensor->rank == MOST_AXES) fail("a tensor has more than %d axes", MOST_AXES);
  tensor->shape[tensor->rank++] = size;
}

Tensor tensor_with_first_axis(Tensor tensor, int64_t size) {
  Tensor wider = {.type = tensor.type, .rank = 1, .shape = {size}, .data = tensor.data};
  for (size_t axis = 0; axis < tensor.rank; axis++) tensor_add_axis(&wider, tensor.shape[axis]);
  return wider;
}

Tensor tensor_part(Tensor tensor, int64_t position) {
  memmove(tensor.shape, tensor.shape + 1, --tensor.rank * sizeof *tensor.shape);
  tensor.data = (char *)tensor.data + position * tensor_bytes(&tensor);
  return tensor;
}

bool tensor_has_shape_of(const Tensor *one, const Tensor *other) {
  return one->rank == other->rank && memcmp(one->shape, other->shape, one->rank * sizeof *one->shape) == 0;
}

size_t tensor_count(const Tensor *tensor) {
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
  return count;
}

size_t tensor_bytes(const Tensor *tensor) { return tensor_count(tensor) * TYPES[known(tensor->type)].size; }

void tensor_allocate(Pool *pool, Tensor *tensor) {
  if (posix_memalign(&tensor->data, 64, tensor_bytes(tensor) + 1)) fail("out of memory");
  pool_own(pool, tensor->data, free);
}

double tensor_get(const Tensor *tensor, size_t position) {
#define GET(type, name, c_type) \
  case type:                    \
    return ((const c_type *)tensor->data)[position];
  switch (tensor->type) {
    NUMBERS(GET)
    default:
      fail("a tensor of type %s holds no numbers", type_name(tensor->type));
  }
}

void tensor_set(Tensor *tensor, size_t position, double value) {
#define SET(type, name, c_type)                 \
  case type:                                    \
    ((c_type *)tensor->data)[position] = value; \
    return;
  switch (tensor->type) {
    NUMBERS(SET)
    default:
      fail("a tensor of type %s holds no numbers", type_name(tensor->type));
  }
}

Tensor tensor_converted(Pool *pool, const Tensor *given, Type type) {
  Tensor tensor = *given;
  tensor.type = type;
  tensor_allocate(pool, &tensor);
  for (size_t i = 0, count = tensor_count(&tensor); i < count; i++) tensor_set(&tensor, i, tensor_get(given, i));
  return tensor;
}
