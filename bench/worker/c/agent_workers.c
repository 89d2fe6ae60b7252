// The agent's workers, and the pipes to them.

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent.h"

static const char *const OUTPUTS[] = {"replies", "log"};

// A place is free while its `pid` is 0. An output that has ended is -1.
typedef struct {
  int64_t number;
  pid_t pid;
  int input, outputs[2];
} Worker;

static Worker workers[MOST_WORKERS];

static Worker *worker_of(const Message *message) {
  for (Worker *worker = workers; worker < workers + MOST_WORKERS; worker++) {
    if (worker->pid && worker->number == INTEGER_AT(message->json, "worker")) return worker;
  }
  errno = ESRCH;
  return NULL;
}

static _Noreturn void become_worker(Message *message, pid_t agent, int pipes[3][2]) {
  // SIGKILL, since a frozen process ignores anything else.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != agent) _exit(1);
  dup2(pipes[0][0], STDIN_FILENO);
  dup2(pipes[1][1], STDOUT_FILENO);
  dup2(pipes[2][1], STDERR_FILENO);
  EACH(variable, json_at(message->json, "environment")) {
    if (variable->kind == JSON_NULL) {
      unsetenv(variable->key);
    } else {
      setenv(variable->key, json_text(variable), 1);
    }
  }
  Text text = {0};
  text_print(&text, "%lld", (long long)now_ns());
  setenv("BENCH_STARTED_NS", text.bytes, 1);
  const Json *command = json_at(message->json, "command");
  char **words = NEW(&message->pool, char *, command->count + 1);
  for (size_t i = 0; i < command->count; i++) words[i] = (char *)json_text(&command->items[i]);
  execv(words[0], words);
  const char *cause = strerror(errno);
  write_all(STDERR_FILENO, cause, strlen(cause));
  _exit(127);
}

bool start_worker(Message *message, Reply *reply) {
  Worker *worker = workers;
  while (worker < workers + MOST_WORKERS && worker->pid) worker++;
  int pipes[3][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
  bool has_room = worker < workers + MOST_WORKERS;
  errno = EAGAIN;
  for (int i = 0; i < 3; i++) has_room = has_room && pipe2(pipes[i], O_CLOEXEC) == 0;
  pid_t agent = getpid(), pid = has_room ? fork() : -1;
  if (pid == 0) become_worker(message, agent, pipes);
  int cause = errno, kept[] = {pipes[0][1], pipes[1][0], pipes[2][0]},
      given[] = {pipes[0][0], pipes[1][1], pipes[2][1]};
  for (int i = 0; i < 3; i++) {
    close(given[i]);
    if (pid < 0) close(kept[i]);
  }
  if (pid > 0) *worker = (Worker){INTEGER_AT(message->json, "worker"), pid, kept[0], {kept[1], kept[2]}};
  errno = cause;
  return pid > 0;
}

bool write_to_worker(Message *message, Reply *reply) {
  const Worker *worker = worker_of(message);
  const Tensor *bytes = message_tensor(message, 0);
  return worker && write_all(worker->input, bytes->data, tensor_bytes(bytes));
}

bool signal_worker(Message *message, Reply *reply) {
  const Worker *worker = worker_of(message);
  const char *action = TEXT_AT(message->json, "action");
  return worker && kill(worker->pid, is(action, "freeze") ? SIGSTOP : is(action, "thaw") ? SIGCONT : SIGKILL) == 0;
}

void list_worker_pipes(struct pollfd *pipes) {
  for (size_t i = 0; i < WORKER_PIPES; i++) {
    pipes[i] = (struct pollfd){.fd = workers[i / 2].pid ? workers[i / 2].outputs[i % 2] : -1, .events = POLLIN};
  }
}

// Wait for its end, and return its exit code, or the negative number of its signal.
static int reap(Worker *worker) {
  int status = 0;
  close(worker->input);
  waitpid(worker->pid, &status, 0);
  worker->pid = 0;
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

static void relay(Worker *worker, size_t output) {
  static char bytes[1 << 16];
  ssize_t count = read(worker->outputs[output], bytes, sizeof bytes);
  if (count <= 0) {
    close(worker->outputs[output]);
    worker->outputs[output] = -1;
    if (worker->outputs[1 - output] >= 0) return;
  }
  Reply event = {0};
  json_write(&event.json, "\"worker\": %lld", (long long)worker->number);
  if (count > 0) {
    reply_add_bytes(&event, OUTPUTS[output], bytes, count);
  } else {
    json_write(&event.json, "\"exit\": %d", reap(worker));
  }
  wire_write(&event);
}

void relay_from_workers(const struct pollfd *pipes) {
  for (size_t i = 0; i < WORKER_PIPES; i++) {
    if (pipes[i].revents) relay(&workers[i / 2], i % 2);
  }
}

void end_all_workers(void) {
  for (Worker *worker = workers; worker < workers + MOST_WORKERS; worker++) {
    if (worker->pid && kill(worker->pid, SIGKILL) == 0) reap(worker);
  }
}
