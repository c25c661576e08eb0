/*
 * measure PROGRAM WORKLOAD [OPTIONS]: takes one sample.
 *
 * It pins the program, supplies the load if that is a server, and counts its syscalls if asked. It
 * reads its own options from the program's command line, so the two cannot disagree.
 */
#include "measure.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

struct placement {
  cpu_set_t subject, client;
};

static bool is_served(const char *workload) {
  return strcmp(workload, "tcp") == 0 || strcmp(workload, "udp") == 0 ||
         strcmp(workload, "http") == 0 || strcmp(workload, "hello") == 0;
}

/* The first and the last CPU are seldom threads of one core. A subject with helper threads gets
 * every CPU, as pinning them beside its loop would cripple a thread pool. It leaves the client's
 * alone only if two others remain. */
static struct placement place(void) {
  cpu_set_t allowed;
  need_call(sched_getaffinity(0, sizeof allowed, &allowed), "sched_getaffinity");
  int first = 0;
  int last = CPU_SETSIZE - 1;
  while (!CPU_ISSET(first, &allowed))
    first++;
  while (!CPU_ISSET(last, &allowed))
    last--;
  struct placement placement = {0};
  CPU_SET(last, &placement.client);
  CPU_SET(first, &placement.subject);
  if (options.threads)
    placement.subject = allowed;
  if (is_served(options.workload) && CPU_COUNT(&placement.subject) > 2)
    CPU_CLR(last, &placement.subject);
  return placement;
}

/* Copies the subject's lines until one gives its port. 0 if none does. */
static unsigned relay(FILE *output) {
  static const char key[] = "port=";
  char line[256];
  while (fgets(line, sizeof line, output)) {
    if (strncmp(line, key, strlen(key)) == 0)
      return (unsigned)strtoul(line + strlen(key), NULL, 10);
    fputs(line, stdout);
  }
  return 0;
}

static void load_server(unsigned port, const struct placement *placement) {
  cpu_set_t shared;
  CPU_AND(&shared, &placement->subject, &placement->client);
  need_call(sched_setaffinity(0, sizeof placement->client, &placement->client),
            "sched_setaffinity");
  run_load(port, CPU_COUNT(&shared) == 0);
  subject_kill();
  subject_wait();
  if (options.count_syscalls)
    syscalls_print();
}

int main(int argc, char **argv) {
  if (argc < 3 || argv[1][0] == '-')
    fail("usage: measure PROGRAM WORKLOAD [OPTIONS]");
  parse_options(argc, argv);
  if (options.rate && !is_served(options.workload))
    fail("--rate needs a server");
  struct placement placement = place();
  unsigned port = relay(subject_start(argv + 1, &placement.subject));
  if (port) {
    load_server(port, &placement);
    return EXIT_SUCCESS;
  }
  int status = subject_wait();
  if (WIFSIGNALED(status))
    fail("%s: %s", argv[1], strsignal(WTERMSIG(status)));
  if (options.count_syscalls)
    syscalls_print();
  return WEXITSTATUS(status);
}
