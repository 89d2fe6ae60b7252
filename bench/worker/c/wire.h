// How a message travels: one line of JSON, and then the raw bytes of its tensors. docs/protocol.md has the format.
#pragma once

#include "json.h"
#include "tensor.h"

typedef struct {
  // It owns the rest, and whatever is made for the message.
  Pool pool;
  const Json *json;
  size_t tensor_count;
  Tensor *tensors;
} Message;

typedef struct {
  // The keys and values of the reply, the names and the headers of its tensors, and their bytes.
  Text json, names, headers, bytes;
} Reply;

// Keep standard output for replies, so that whatever else is printed goes to the log, and greet.
void wire_open(void);
// Have the input count as ended once it has been silent for this long.
void wire_set_patience(int milliseconds);
// Whether bytes have been read that no message has taken yet.
bool wire_has_unread(void);
// Returns false where the input ends before the message is whole.
bool wire_read(Message *message);
const Tensor *message_tensor(const Message *message, int64_t position);

void reply_add_tensor(Reply *reply, const char *name, const Tensor *tensor);
void reply_add_bytes(Reply *reply, const char *name, const void *bytes, size_t size);
// Send the reply and empty it.
void wire_write(Reply *reply);
bool write_all(int file, const void *bytes, size_t size);
