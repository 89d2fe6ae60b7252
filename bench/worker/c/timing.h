// The timed loops. Each answers the message of its name.
#pragma once

#include "loop.h"

typedef struct {
  Caller *each;
  size_t count, request_count;
} Callers;

void back_to_back(Message *message, const Callers *callers, Reply *reply);
void paced(Message *message, const Callers *callers, Reply *reply);
void bandwidth(Message *message, Reply *reply);
