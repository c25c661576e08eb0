/* Usage: echo_server [PORT]. Sends back whatever it receives. The service itself is in echo.h. */
#include "echo.h"

int main(int argc, char **argv) {
  int port = argc > 1 ? atoi(argv[1]) : 0;
  int fd = listen_on(&port, SO_REUSEADDR);
  printf("listening on 127.0.0.1:%d\n", port);
  fflush(stdout);
  serve(fd);
}
