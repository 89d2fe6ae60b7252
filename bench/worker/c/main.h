// The two roles of the program.
#pragma once

// Be a worker, with the ORT in this library.
void serve(const char *library);
// Be the agent, which starts workers and keeps files on a device. It ends once bench has been silent for this long.
void act_as_agent(int patience_s);
