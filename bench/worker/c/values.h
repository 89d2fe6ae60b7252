// Turn the inputs of a message into ORT's values, and ORT's values into the tensors of a reply.
#pragma once

#include "ort.h"
#include "wire.h"

// The inputs of one call.
typedef struct {
  const char *id;
  size_t count;
  const char **names;
  OrtValue **values;
} Feed;

// The feed of a call that the message brings, or null where it brings none for it.
Feed *feed_unpack(Message *message, const Json *call);
// One input of a feed, or null.
OrtValue *feed_at(const Feed *feed, const char *name);

// A value that uses the tensor's own bytes.
OrtValue *value_of(Pool *pool, const Tensor *tensor);
Tensor tensor_described_by(const OrtTensorTypeAndShapeInfo *info);
// A tensor that uses the value's own bytes. Only strings are copied, into the pool.
Tensor tensor_of(Pool *pool, OrtValue *value);
// Add a value to a reply. A sequence gives `name[0]` and so on, and a map `name.keys` and `name.values`.
void reply_add_value(Reply *reply, const char *name, OrtValue *value);
