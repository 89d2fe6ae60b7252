// The agent is bench's one connection to a device. It runs in a folder of its own, `job-HOST-PID`, and when the
// connection ends it ends its workers and removes that folder. docs/protocol.md describes its messages.

#include "agent.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "files.h"
#include "main.h"

// In each period of its patience, the agent tells bench this often that it is there.
#define BEATS 10

// Take the device for this job, unless another has it. The kernel frees an abstract socket however its holder ends.
static bool claim(Message *message, Reply *reply) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path + 1, TEXT_AT(message->json, "name"), sizeof address.sun_path - 2);
  int holder = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (holder < 0) return false;
  bool is_claimed = bind(holder, (struct sockaddr *)&address, sizeof address) == 0;
  bool has_answer = is_claimed || errno == EADDRINUSE;
  if (!is_claimed) close(holder);
  json_write(&reply->json, "\"is_claimed\": %s", is_claimed ? "true" : "false");
  return has_answer;
}

static const struct {
  const char *op;
  bool (*answer)(Message *, Reply *);
} ANSWERS[] = {
    {"start", start_worker}, {"write", write_to_worker}, {"signal", signal_worker}, {"read", read_matches},
    {"list", list_files},    {"get", get_file},          {"put", put_file},         {"folder", make_folder},
    {"move", move_path},     {"touch", touch_path},      {"remove", remove_path},   {"claim", claim},
};

// Only a message with an `id` gets a reply. One with no known `op` just shows that bench is there.
static void answer(Message *message) {
  Reply reply = {0};
  for (size_t i = 0; i < COUNT(ANSWERS); i++) {
    if (is(ANSWERS[i].op, TEXT_AT(message->json, "op")) && !ANSWERS[i].answer(message, &reply)) {
      const char *cause = strerror(errno);
      json_write_key(&reply.json, "error");
      json_write_text(&reply.json, cause);
    }
  }
  if (json_at(message->json, "id")->kind == JSON_NULL) {
    text_free(&reply.json);
  } else {
    json_write(&reply.json, "\"id\": %lld", (long long)INTEGER_AT(message->json, "id"));
    wire_write(&reply);
  }
}

// Remove the folder of an agent on this host that was killed, or whose device lost power.
static void remove_if_abandoned(const char *path, void *own_name) {
  size_t prefix = strrchr(own_name, '-') + 1 - (char *)own_name;
  const char *name = strrchr(path, '/') + 1;
  if (strncmp(name, own_name, prefix) != 0) return;
  char *end;
  long pid = strtol(name + prefix, &end, 10);
  if (pid > 0 && !*end && kill(pid, 0) && errno == ESRCH) remove_tree(path);
}

static void answer_until_the_end(int patience_s) {
  int64_t heard_ns = now_ns(), told_ns = heard_ns, patience_ns = patience_s * NS;
  while (now_ns() - heard_ns < patience_ns) {
    // A write can block for good once the link is dead. The alarm then ends the agent, and so its workers.
    alarm(2 * patience_s);
    struct pollfd pipes[1 + WORKER_PIPES] = {{.fd = STDIN_FILENO, .events = POLLIN}};
    list_worker_pipes(pipes + 1);
    poll(pipes, COUNT(pipes), wire_has_unread() ? 0 : 1000 * patience_s / BEATS);
    relay_from_workers(pipes + 1);
    if (wire_has_unread() || pipes[0].revents) {
      Message message;
      if (!wire_read(&message)) return;
      answer(&message);
      pool_release(&message.pool);
      heard_ns = now_ns();
    }
    if (now_ns() - told_ns >= patience_ns / BEATS) {
      wire_write(&(Reply){0});
      told_ns = now_ns();
    }
  }
}

void act_as_agent(int patience_s) {
  static char folder[PATH_MAX];
  char *name = getcwd(folder, sizeof folder) ? strrchr(folder, '/') + 1 : "";
  if (strncmp(name, "job-", 4) != 0) fail("the agent must start in the folder of its job");
  signal(SIGHUP, SIG_IGN);
  signal(SIGPIPE, SIG_IGN);
  visit_entries("..", "job-*", remove_if_abandoned, name);
  wire_set_patience(1000 * patience_s);
  wire_open();
  answer_until_the_end(patience_s);
  end_all_workers();
  remove_tree(folder);
  // bench's own folder goes too, if nothing is left in it.
  name[-1] = 0;
  rmdir(folder);
}
