#include "wire.h"

#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROTOCOL_VERSION 1

static int output = STDOUT_FILENO, patience_ms = -1;
static char buffer[1 << 16];
static size_t taken, filled;

void wire_open(void) {
  output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  Reply greeting = {0};
  json_write(&greeting.json, "\"bench_worker\": %d, \"pid\": %d", PROTOCOL_VERSION, getpid());
  // The agent tells when it started this process, since bench's own clock would count the link's delay too.
  const char *started_ns = getenv("BENCH_STARTED_NS");
  if (started_ns) json_write(&greeting.json, "\"opened_ms\": %f", (now_ns() - strtoll(started_ns, NULL, 10)) / 1e6);
  write_all(output, "\n", 1);
  wire_write(&greeting);
}

void wire_set_patience(int milliseconds) { patience_ms = milliseconds; }

bool wire_has_unread(void) { return taken < filled; }

static bool fill(void) {
  if (wire_has_unread()) return true;
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  ssize_t count = poll(&input, 1, patience_ms) ? read(STDIN_FILENO, buffer, sizeof buffer) : 0;
  taken = 0;
  filled = count > 0 ? count : 0;
  return count > 0;
}

static char *read_line(Pool *pool) {
  Text line = {0};
  const char *end = NULL;
  while (!end && fill()) {
    end = memchr(buffer + taken, '\n', filled - taken);
    size_t size = (end ? (size_t)(end + 1 - buffer) : filled) - taken;
    text_add(&line, buffer + taken, size);
    taken += size;
  }
  pool_own(pool, line.bytes, free);
  return end ? line.bytes : NULL;
}

static bool read_bytes(char *bytes, size_t size) {
  while (size && fill()) {
    size_t part = filled - taken < size ? filled - taken : size;
    memcpy(bytes, buffer + taken, part);
    taken += part;
    bytes += part;
    size -= part;
  }
  return size == 0;
}

static bool read_tensor(Pool *pool, const Json *header, Tensor *tensor) {
  tensor->type = type_named(TEXT_AT(header, "dtype"));
  EACH(size, json_at(header, "shape")) {
    tensor_add_axis(tensor, size->integer);
  }
  tensor_allocate(pool, tensor);
  if (tensor->type != STRING) return read_bytes(tensor->data, tensor_bytes(tensor));
  const Json *values = json_at(header, "values");
  for (size_t i = 0; i < tensor_count(tensor); i++) ((const char **)tensor->data)[i] = json_text(json_item(values, i));
  return true;
}

bool wire_read(Message *message) {
  *message = (Message){0};
  char *line = read_line(&message->pool);
  bool is_whole = line != NULL;
  if (line) {
    message->json = json_parse(&message->pool, line);
    const Json *headers = json_at(message->json, "tensors");
    message->tensors = NEW(&message->pool, Tensor, headers->count);
    EACH(header, headers) {
      is_whole = is_whole && read_tensor(&message->pool, header, &message->tensors[message->tensor_count++]);
    }
  }
  if (!is_whole) pool_release(&message->pool);
  return is_whole;
}

const Tensor *message_tensor(const Message *message, int64_t position) {
  if (position < 0 || (uint64_t)position >= message->tensor_count) fail("the message lacks a tensor that it names");
  return &message->tensors[position];
}

void reply_add_tensor(Reply *reply, const char *name, const Tensor *tensor) {
  json_write_text(&reply->names, name);
  json_write(&reply->headers, "{\"dtype\": \"%s\", \"shape\":", type_name(tensor->type));
  json_write_integers(&reply->headers, tensor->shape, tensor->rank);
  if (tensor->type == STRING) {
    json_write(&reply->headers, "\"values\": [");
    for (size_t i = 0; i < tensor_count(tensor); i++) json_write_text(&reply->headers, ((char **)tensor->data)[i]);
    json_close(&reply->headers, ']');
  } else {
    text_add(&reply->bytes, tensor->data, tensor_bytes(tensor));
  }
  json_close(&reply->headers, '}');
}

void reply_add_bytes(Reply *reply, const char *name, const void *bytes, size_t size) {
  reply_add_tensor(reply, name, &(Tensor){.type = UINT8, .rank = 1, .shape = {size}, .data = (void *)bytes});
}

void wire_write(Reply *reply) {
  Text line = {0};
  text_add(&line, "{", 1);
  text_add(&line, reply->json.bytes, reply->json.size);
  json_write(&line, "\"clock_ns\": %lld, \"process_cpu_s\": %f, \"names\": [", (long long)now_ns(), process_cpu_s());
  text_add(&line, reply->names.bytes, reply->names.size);
  text_print(&line, "], \"tensors\": [%s]}\n", reply->headers.size ? reply->headers.bytes : "");
  // If nobody listens any more, the input has ended too.
  if (write_all(output, line.bytes, line.size)) write_all(output, reply->bytes.bytes, reply->bytes.size);
  Text *texts[] = {&line, &reply->json, &reply->names, &reply->headers, &reply->bytes};
  for (size_t i = 0; i < COUNT(texts); i++) text_free(texts[i]);
}

bool write_all(int file, const void *bytes, size_t size) {
  for (size_t written = 0; written < size;) {
    ssize_t count = write(file, (const char *)bytes + written, size - written);
    if (count <= 0) return false;
    written += count;
  }
  return true;
}

_Noreturn void fail(const char *format, ...) {
  // Of several threads that fail, the first one replies. A thread whose reply fails in turn can only end.
  static int failures;
  if (__atomic_fetch_add(&failures, 1, __ATOMIC_SEQ_CST)) {
    sleep_until(now_ns() + NS);
    _exit(1);
  }
  char *cause = NULL;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&cause, format, arguments) < 0) cause = "out of memory";
  va_end(arguments);
  Reply reply = {0};
  json_write_key(&reply.json, "error");
  json_write_text(&reply.json, cause);
  wire_write(&reply);
  _exit(1);
}
