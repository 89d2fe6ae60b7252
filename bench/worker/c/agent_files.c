// The agent's files: what the kernel says of the device, and what bench copies to it and back.

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"
#include "files.h"

#define MOST_KERNEL_BYTES (1 << 20)

static const char *path_of(const Message *message) { return TEXT_AT(message->json, "path"); }

static bool add_file(Reply *reply, const char *path, int64_t offset, size_t most) {
  Text content = {0};
  bool is_read = text_read(&content, path, offset, most);
  if (is_read) reply_add_bytes(reply, path, content.bytes, content.size);
  text_free(&content);
  return is_read;
}

static void add_kernel_file(const char *path, void *reply) { add_file(reply, path, 0, MOST_KERNEL_BYTES); }

bool read_matches(Message *message, Reply *reply) {
  EACH(pattern, json_at(message->json, "patterns")) {
    visit_matches(json_text(pattern), add_kernel_file, reply);
  }
  return true;
}

static void write_files(const char *path, void *json) {
  struct stat facts;
  if (lstat(path, &facts)) return;
  if (S_ISDIR(facts.st_mode)) {
    visit_entries(path, "*", write_files, json);
  } else {
    json_write_key(json, path);
    json_write_integers(json, (int64_t[]){facts.st_size, facts.st_mtime}, 2);
  }
}

bool list_files(Message *message, Reply *reply) {
  struct statvfs disk;
  if (statvfs(".", &disk)) return false;
  json_write(&reply->json, "\"time_s\": %lld", (long long)time(NULL));
  json_write(&reply->json, "\"free_bytes\": %.0f, \"files\": {", 1.0 * disk.f_bavail * disk.f_frsize);
  write_files(path_of(message), &reply->json);
  json_close(&reply->json, '}');
  return true;
}

bool get_file(Message *message, Reply *reply) {
  return add_file(reply, path_of(message), INTEGER_AT(message->json, "offset"), INTEGER_AT(message->json, "size"));
}

bool put_file(Message *message, Reply *reply) {
  const Tensor *part = message_tensor(message, 0);
  int64_t offset = INTEGER_AT(message->json, "offset");
  make_parents(path_of(message));
  int file = open(path_of(message), O_WRONLY | O_CREAT | O_CLOEXEC | (offset ? 0 : O_TRUNC), 0700);
  if (file < 0) return false;
  bool is_written = lseek(file, offset, SEEK_SET) >= 0 && write_all(file, part->data, tensor_bytes(part));
  if (is_written && INTEGER_AT(message->json, "syncs")) is_written = fsync(file) == 0;
  return close(file) == 0 && is_written;
}

bool make_folder(Message *message, Reply *reply) { return mkdir(path_of(message), 0700) == 0; }

bool move_path(Message *message, Reply *reply) { return rename(path_of(message), TEXT_AT(message->json, "to")) == 0; }

bool touch_path(Message *message, Reply *reply) { return utimensat(AT_FDCWD, path_of(message), NULL, 0) == 0; }

bool remove_path(Message *message, Reply *reply) {
  remove_tree(path_of(message));
  return true;
}
