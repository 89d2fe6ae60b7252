#include "values.h"

#include <stdlib.h>

enum { ONNX_TENSOR = 1, ONNX_SEQUENCE, ONNX_MAP };

OrtValue *value_of(Pool *pool, const Tensor *tensor) {
  OrtValue *value;
  if (tensor->type == STRING) {
    must(ort.CreateTensorAsOrtValue(ort.allocator, tensor->shape, tensor->rank, STRING, &value));
    must(ort.FillStringTensor(value, tensor->data, tensor_count(tensor)));
  } else {
    must(ort.CreateTensorWithDataAsOrtValue(ort.cpu_memory, tensor->data, tensor_bytes(tensor), tensor->shape,
                                            tensor->rank, tensor->type, &value));
  }
  return OWN(pool, value, ort.ReleaseValue);
}

static OrtValue *container_of(Pool *pool, OrtValue **parts, size_t count, unsigned kind) {
  OrtValue *value;
  must(ort.CreateValue((const OrtValue *const *)parts, count, kind, &value));
  return OWN(pool, value, ort.ReleaseValue);
}

static OrtValue *map_of(Pool *pool, const Json *pairs) {
  bool has_names = json_item(json_item(pairs, 0), 0)->kind == JSON_TEXT;
  Tensor keys = {.type = has_names ? STRING : INT64, .rank = 1, .shape = {pairs->count}}, numbers = keys;
  numbers.type = FLOAT32;
  tensor_allocate(pool, &keys);
  tensor_allocate(pool, &numbers);
  for (size_t i = 0; i < pairs->count; i++) {
    const Json *key = json_item(&pairs->items[i], 0);
    if (has_names) {
      ((const char **)keys.data)[i] = json_text(key);
    } else {
      ((int64_t *)keys.data)[i] = key->integer;
    }
    tensor_set(&numbers, i, json_item(&pairs->items[i], 1)->number);
  }
  return container_of(pool, (OrtValue *[]){value_of(pool, &keys), value_of(pool, &numbers)}, 2, ONNX_MAP);
}

static OrtValue *unpack(Message *message, const Json *packed) {
  if (packed->kind == JSON_NUMBER) return value_of(&message->pool, message_tensor(message, packed->integer));
  if (json_at(packed, "map")->kind == JSON_ARRAY) return map_of(&message->pool, json_at(packed, "map"));
  const Json *items = json_at(packed, "sequence");
  OrtValue **parts = NEW(&message->pool, OrtValue *, items->count);
  for (size_t i = 0; i < items->count; i++) parts[i] = unpack(message, &items->items[i]);
  return container_of(&message->pool, parts, items->count, ONNX_SEQUENCE);
}

Feed *feed_unpack(Message *message, const Json *call) {
  const char *id = TEXT_AT(call, "feed");
  const Json *packed = json_at(json_at(message->json, "feeds"), id);
  if (packed->kind == JSON_NULL) return NULL;
  Pool *pool = &message->pool;
  Feed *feed = NEW(pool, Feed, 1);
  *feed = (Feed){id, packed->count, NEW(pool, const char *, packed->count), NEW(pool, OrtValue *, packed->count)};
  for (size_t i = 0; i < feed->count; i++) {
    feed->names[i] = json_text(json_item(json_at(call, "inputs"), i));
    feed->values[i] = unpack(message, &packed->items[i]);
  }
  return feed;
}

OrtValue *feed_at(const Feed *feed, const char *name) {
  size_t position = position_of(name, feed->names, feed->count);
  return position < feed->count ? feed->values[position] : NULL;
}

Tensor tensor_described_by(const OrtTensorTypeAndShapeInfo *info) {
  Tensor tensor = {0};
  must(ort.GetTensorElementType(info, &tensor.type));
  must(ort.GetDimensionsCount(info, &tensor.rank));
  if (tensor.rank > MOST_AXES) fail("a tensor has more than %d axes", MOST_AXES);
  must(ort.GetDimensions(info, tensor.shape, tensor.rank));
  return tensor;
}

Tensor tensor_of(Pool *pool, OrtValue *value) {
  OrtTensorTypeAndShapeInfo *info;
  must(ort.GetTensorTypeAndShape(value, &info));
  Tensor tensor = tensor_described_by(info);
  ort.ReleaseTensorTypeAndShapeInfo(info);
  if (tensor.type != STRING) {
    must(ort.GetTensorMutableData(value, &tensor.data));
    return tensor;
  }
  char **strings = tensor.data = NEW(pool, char *, tensor_count(&tensor));
  for (size_t i = 0, size; i < tensor_count(&tensor); i++) {
    must(ort.GetStringTensorElementLength(value, i, &size));
    strings[i] = NEW(pool, char, size + 1);
    must(ort.GetStringTensorElement(value, size, i, strings[i]));
  }
  return tensor;
}

// Python's binding gives the numbers of a map as doubles, and the outputs of both workers must be comparable.
static void add_widened(Reply *reply, const char *name, OrtValue *value) {
  Pool pool = {0};
  Tensor tensor = tensor_of(&pool, value);
  if (tensor.type == FLOAT32) tensor = tensor_converted(&pool, &tensor, FLOAT64);
  reply_add_tensor(reply, name, &tensor);
  pool_release(&pool);
}

static void add_parts(Reply *reply, const char *name, OrtValue *value, bool is_map) {
  size_t count;
  must(ort.GetValueCount(value, &count));
  for (size_t i = 0; i < count; i++) {
    Text part_name = {0};
    if (is_map) {
      text_print(&part_name, "%s.%s", name, i ? "values" : "keys");
    } else {
      text_print(&part_name, "%s[%zu]", name, i);
    }
    OrtValue *part;
    must(ort.GetValue(value, i, ort.allocator, &part));
    (is_map ? add_widened : reply_add_value)(reply, part_name.bytes, part);
    ort.ReleaseValue(part);
    text_free(&part_name);
  }
}

void reply_add_value(Reply *reply, const char *name, OrtValue *value) {
  int is_there = 0;
  if (value) must(ort.HasValue(value, &is_there));
  if (!is_there) return;
  unsigned kind;
  must(ort.GetValueType(value, &kind));
  if (kind == ONNX_SEQUENCE || kind == ONNX_MAP) {
    add_parts(reply, name, value, kind == ONNX_MAP);
    return;
  }
  Pool pool = {0};
  Tensor tensor = tensor_of(&pool, value);
  reply_add_tensor(reply, name, &tensor);
  pool_release(&pool);
}
