#include "main.h"

#include <stdlib.h>
#include <unistd.h>

#include "wire.h"

int main(int count, char **words) {
  if (count == 3 && is(words[1], "serve")) {
    serve(words[2]);
  } else if (count == 3 && is(words[1], "agent")) {
    act_as_agent(strtol(words[2], NULL, 10));
  } else {
    static const char usage[] = "bench starts this as `serve LIBRARY` or as `agent SECONDS`.\n";
    write_all(STDERR_FILENO, usage, sizeof usage - 1);
    return 2;
  }
  return 0;
}
