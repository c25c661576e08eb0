/*
 * Usage: loop_per_core [PORT]. The echo server, with a thread, a loop and a listener for each core.
 * SO_REUSEPORT makes the kernel spread connections over the listeners, so the loops share nothing.
 */
#include "echo.h"

#include <pthread.h>

enum { LOOPS_MAX = 256 };

static void *serve_on_thread(void *fd) {
  serve(*(const int *)fd);
  return NULL;
}

int main(int argc, char **argv) {
  static int fds[LOOPS_MAX];
  int port = argc > 1 ? atoi(argv[1]) : 0;
  long cores = sysconf(_SC_NPROCESSORS_ONLN);
  int loops = cores < LOOPS_MAX ? (int)cores : LOOPS_MAX;
  for (int i = 0; i < loops; i++)
    fds[i] = listen_on(&port, SO_REUSEPORT);
  for (int i = 1; i < loops; i++) {
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, serve_on_thread, &fds[i]))) {
      perror("pthread_create");
      return 1;
    }
  }
  printf("%d loops listening on 127.0.0.1:%d\n", loops, port);
  fflush(stdout);
  serve(fds[0]);
}
