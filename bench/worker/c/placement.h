// CPU masks and memory policies, and what the OS says of them.
#pragma once

#include "json.h"

// Keep this process on the CPUs and NUMA nodes of one replica.
void place_process(const Json *replica);
// Write the peak of its memory, the CPUs of each thread, and where its private memory lies.
void write_process_facts(Text *json);
