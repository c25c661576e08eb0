/* What still works when the process has run out of fds. */
#include "ends.h"

#include <sys/resource.h>

enum { FD_LIMIT = 64 };

static struct rlimit before;
static int fillers[FD_LIMIT];
static int filler_count;

static void use_up_fds(void) {
  assert_ok(getrlimit(RLIMIT_NOFILE, &before));
  assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){FD_LIMIT, before.rlim_max}));
  for (int fd; (fd = dup(STDERR_FILENO)) >= 0;)
    fillers[filler_count++] = fd;
}

static void give_fds_back(void) {
  while (filler_count > 0)
    close(fillers[--filler_count]);
  assert_ok(setrlimit(RLIMIT_NOFILE, &before));
}

static void note_signal(uv_signal_t *handle, int signum) {
  (void)handle, (void)signum;
  note("signal");
}

TEST(the_first_signal_handle_needs_no_fd) {
  static uv_signal_t signal;
  use_up_fds();
  int error = uv_signal_init(loop, &signal) || uv_signal_start(&signal, note_signal, SIGURG);
  raise(SIGURG);
  turn();
  give_fds_back();
  assert_ok(error);
  assert_notes("signal");
}

TEST(a_listener_that_starts_without_fds_turns_connections_away) {
  static uv_tcp_t server;
  struct sockaddr_in address;
  assert_ok(uv_tcp_init(loop, &server));
  assert_ok(uv_tcp_open(&server, make_listener(&address)));
  int client = connect_to(&address);
  use_up_fds();
  int error = uv_listen((uv_stream_t *)&server, 8, note_connection);
  turn();
  give_fds_back();
  assert_ok(error);
  assert_notes("");
  assert_true(events_of(client, POLLIN, 1000) & POLLIN);
  assert_int_equal(read(client, &(char){0}, 1), 0);
  close(client);
}
