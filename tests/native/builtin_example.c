/* examples/epoll_port.c, as a user runs it. It is found in the build folder. */
#include "tools.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

enum { CLIENTS = 20 };

static long read_number(int fd) {
  char text[32] = "";
  assert_true(read(fd, text, sizeof text - 1) > 0);
  return strtol(text, NULL, 10);
}

static pid_t start_server(struct sockaddr_in *address) {
  int output[2];
  assert_ok(pipe2(output, O_CLOEXEC));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
  char path[] = EPOLL_PORT;
  pid_t server;
  assert_ok(posix_spawn(&server, path, &actions, NULL, (char *[]){path, NULL}, environ));
  posix_spawn_file_actions_destroy(&actions);
  close(output[1]);
  *address = (struct sockaddr_in){
      AF_INET, htons((uint16_t)read_number(output[0])), {htonl(INADDR_LOOPBACK)}};
  close(output[0]);
  return server;
}

TEST(the_ported_server_counts_bytes_and_ends_on_sigterm) {
  static const char block[CLIENTS * 10000];
  struct sockaddr_in address;
  pid_t server = start_server(&address);
  int clients[CLIENTS];
  for (size_t i = 0; i < CLIENTS; i++) {
    clients[i] = connect_to(&address);
    assert_int_equal(write(clients[i], block, i * 10000), i * 10000);
  }
  for (size_t i = 0; i < CLIENTS; i++) {
    assert_ok(shutdown(clients[i], SHUT_WR));
    assert_int_equal(read_number(clients[i]), i * 10000);
    assert_int_equal(read(clients[i], &(char){0}, 1), 0);
    close(clients[i]);
  }
  int status;
  assert_ok(kill(server, SIGTERM));
  assert_int_equal(waitpid(server, &status, 0), server);
  assert_int_equal(status, 0);
}
