/* Look-ups at exit. Only a child uses the pool, as libuv's cannot be started again. This program
 * stands in for libc's resolver. */
#include "libuv.h"

#include <stdatomic.h>

enum { CROWD = 100 };

static atomic_int started;

static int answer_slowly(void) {
  started++;
  sleep_ms(50);
  return EAI_AGAIN;
}

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
  (void)host, (void)service, (void)hints, (void)found;
  return answer_slowly();
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
int getnameinfo(const struct sockaddr *address, socklen_t size, char *host, socklen_t host_size,
                char *service, /* NOLINT(readability-non-const-parameter) */
                socklen_t service_size, int flags) {
  (void)address, (void)size, (void)host, (void)host_size, (void)service, (void)service_size;
  (void)flags;
  return answer_slowly();
}

static void on_address(uv_getaddrinfo_t *request, int status, struct addrinfo *found) {
  (void)request, (void)status, (void)found;
  fail();
}

static void on_name(uv_getnameinfo_t *request, int status, const char *host, const char *service) {
  (void)request, (void)status, (void)host, (void)service;
  fail();
}

static void shut_down_behind_a_crowd(void) {
  static uv_loop_t own;
  static uv_getaddrinfo_t addresses[CROWD];
  static uv_getnameinfo_t names[CROWD];
  struct sockaddr_in address;
  assert_ok(uv_ip4_addr("127.0.0.1", 0, &address));
  assert_ok(uv_loop_init(&own));
  for (int i = 0; i < CROWD; i++) {
    assert_ok(uv_getaddrinfo(&own, &addresses[i], on_address, "localhost", NULL, NULL));
    assert_ok(uv_getnameinfo(&own, &names[i], on_name, (struct sockaddr *)&address, 0));
  }
  while (started == 0)
    sleep_ms(1);
  uv_library_shutdown();
  assert_in_range(started, 1, CROWD - 1);
}

TEST(the_exit_does_not_wait_for_lookups_that_have_not_started) {
  run_in_child(shut_down_behind_a_crowd);
}
