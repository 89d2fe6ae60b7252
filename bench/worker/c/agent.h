// The parts of the agent. A function that answers a message returns false, with errno set, where it fails.
#pragma once

#include <poll.h>

#include "wire.h"

#define MOST_WORKERS 128
// Each worker has a pipe for its replies, and one for its log.
#define WORKER_PIPES (2 * MOST_WORKERS)

bool start_worker(Message *message, Reply *reply);
bool write_to_worker(Message *message, Reply *reply);
bool signal_worker(Message *message, Reply *reply);
// Fill in the pipes to wait for, and pass on what they have brought.
void list_worker_pipes(struct pollfd *pipes);
void relay_from_workers(const struct pollfd *pipes);
void end_all_workers(void);

bool read_matches(Message *message, Reply *reply);
bool list_files(Message *message, Reply *reply);
bool get_file(Message *message, Reply *reply);
bool put_file(Message *message, Reply *reply);
bool make_folder(Message *message, Reply *reply);
bool move_path(Message *message, Reply *reply);
bool touch_path(Message *message, Reply *reply);
bool remove_path(Message *message, Reply *reply);
