/* Name look-ups. This program stands in for libc's resolver, so no query leaves the machine. */
#include "libuv.h"

#include <dlfcn.h>
#include <semaphore.h>

enum { CROWD = 100 };

static char asked[512];
static int answer, answer_errno;
static sem_t gate;

/* Only "localhost" and numbers reach the real one. "slow" waits for the gate. */
int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
  if (host && strcmp(host, "slow") == 0) {
    TEMP_FAILURE_RETRY(sem_wait(&gate));
    return EAI_AGAIN;
  }
  if (!host || strcmp(host, "localhost") == 0 || (hints && hints->ai_flags & AI_NUMERICHOST)) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(host, service, hints, found);
  }
  snprintf(asked, sizeof asked, "%s", host);
  errno = answer_errno;
  return answer;
}

/* Only numeric answers come from the real one. The rest wait for the gate. */
int getnameinfo(const struct sockaddr *address, socklen_t size, char *host, socklen_t host_size,
                char *service, socklen_t service_size, int flags) {
  __typeof__(getnameinfo) *real = dlsym(RTLD_NEXT, "getnameinfo");
  if (flags & NI_NUMERICHOST)
    return real(address, size, host, host_size, service, service_size, flags);
  TEMP_FAILURE_RETRY(sem_wait(&gate));
  return EAI_AGAIN;
}

static void note_address(uv_getaddrinfo_t *request, int status, struct addrinfo *found) {
  assert_ptr_equal(request->loop, loop);
  assert_ptr_equal(request->addrinfo, found);
  assert_int_equal(request->type, UV_GETADDRINFO);
  assert_true((status == 0) == (found != NULL));
  char text[64];
  if (found) {
    assert_ok(uv_ip_name(found->ai_addr, text, sizeof text));
    note("%s:%d", text, ntohs(((struct sockaddr_in *)found->ai_addr)->sin_port));
  } else {
    note("%s", uv_err_name(status));
  }
  uv_freeaddrinfo(found);
}

static void note_name(uv_getnameinfo_t *request, int status, const char *host,
                      const char *service) {
  assert_ptr_equal(request->loop, loop);
  assert_ptr_equal(host, status ? NULL : request->host);
  assert_ptr_equal(service, status ? NULL : request->service);
  if (status)
    note("%s", uv_err_name(status));
  else
    note("%s:%s", host, service);
}

TEST(a_lookup_keeps_its_own_copy_of_the_arguments) {
  uv_getaddrinfo_t request = {.data = &request};
  char host[] = "localhost";
  char service[] = "80";
  struct addrinfo hints = {.ai_family = AF_INET};
  assert_ok(uv_getaddrinfo(loop, &request, note_address, host, service, &hints));
  host[0] = service[0] = '!';
  hints.ai_family = AF_UNIX;
  assert_notes("");
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("127.0.0.1:80");
  assert_ptr_equal(request.data, &request);
}

TEST(without_a_callback_a_lookup_answers_at_once) {
  uv_getaddrinfo_t request;
  struct addrinfo hints = {.ai_family = AF_INET, .ai_flags = AI_NUMERICHOST | AI_PASSIVE};
  const char *const cases[][2] = {{"127.0.0.3", NULL}, {NULL, "81"}, {"::1::", "82"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    int status = uv_getaddrinfo(loop, &request, NULL, cases[i][0], cases[i][1], &hints);
    note_address(&request, status, request.addrinfo);
  }
  assert_notes("127.0.0.3:0 0.0.0.0:81 EAI_NONAME");
  assert_int_equal(uv_getaddrinfo(loop, &request, note_address, NULL, NULL, NULL), UV_EINVAL);
  assert_int_equal(uv_getaddrinfo(loop, NULL, note_address, "localhost", NULL, NULL), UV_EINVAL);
  assert_false(uv_loop_alive(loop));
}

TEST(the_resolvers_errors_are_translated) {
  const int answers[] = {EAI_ADDRFAMILY, EAI_AGAIN,    EAI_BADFLAGS, EAI_CANCELED, EAI_FAIL,
                         EAI_FAMILY,     EAI_MEMORY,   EAI_NODATA,   EAI_NONAME,   EAI_OVERFLOW,
                         EAI_SERVICE,    EAI_SOCKTYPE, EAI_SYSTEM};
  answer_errno = EMFILE;
  for (size_t i = 0; i < COUNT_OF(answers); i++) {
    uv_getaddrinfo_t request;
    answer = answers[i];
    assert_ok(uv_getaddrinfo(loop, &request, note_address, "made.invalid", NULL, NULL));
    assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  }
  assert_notes("EAI_ADDRFAMILY EAI_AGAIN EAI_BADFLAGS EAI_CANCELED EAI_FAIL EAI_FAMILY EAI_MEMORY "
               "EAI_NODATA EAI_NONAME EAI_OVERFLOW EAI_SERVICE EAI_SOCKTYPE EMFILE");
}

/* What the resolver is asked for, or the error that kept it from being asked. */
static const char *encoded(const char *host) {
  uv_getaddrinfo_t request;
  answer = EAI_NONAME;
  int status = uv_getaddrinfo(loop, &request, NULL, host, NULL, NULL);
  return status == UV_EAI_NONAME ? asked : uv_err_name(status);
}

TEST(international_names_become_punycode) {
  static const char *const cases[][2] = {
      {"Plain-Name.test.", "Plain-Name.test."},
      {"..", ".."},
      {"zürich.test", "xn--zrich-kva.test"},
      {"ZÜRICH.test", "xn--ZRICH-2pa.test"},
      {"www.例え。テスト", "www.xn--r8jz45g.xn--zckzah"},
      {"a．b｡c", "a.b.c"},
      {"испытание", "xn--80akhbyknj4f"},
      {"🌀-gyre", "xn---gyre-bc93d"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_string_equal(encoded(cases[i][0]), cases[i][1]);
}

TEST(malformed_and_overlong_names_are_refused) {
  since_libuv(48);
  static const char *const bad[] = {
      "", "\xFF.test", "a\xC3", "\xC0\xAE", "\xE0\x80\xAE", "\xED\xA0\x80", "\xF4\x90\x80\x80",
  };
  for (size_t i = 0; i < COUNT_OF(bad); i++)
    assert_string_equal(encoded(bad[i]), "EINVAL");
  char name[1024] = {0};
  memset(name, 'a', 255);
  assert_string_equal(encoded(name), name);
  memcpy(name + 250, "ü", sizeof "ü");
  assert_string_equal(encoded(name), "EINVAL");
  memset(name, 'a', 256);
  assert_string_equal(encoded(name), "EINVAL");
  memset(name, '.', sizeof name - 1);
  assert_string_equal(encoded(name), "EINVAL");
}

TEST(addresses_are_named) {
  const int numeric = NI_NUMERICHOST | NI_NUMERICSERV;
  uv_getnameinfo_t request;
  struct sockaddr_in6 six;
  assert_ok(uv_ip6_addr("::1", 80, &six));
  assert_ok(uv_getnameinfo(loop, &request, note_name, (struct sockaddr *)&six, numeric));
  memset(&six, 0, sizeof six);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_notes("::1:80");

  struct sockaddr_in four;
  assert_ok(uv_ip4_addr("127.0.0.1", 81, &four));
  assert_ok(uv_getnameinfo(loop, &request, NULL, (struct sockaddr *)&four, numeric));
  assert_string_equal(request.host, "127.0.0.1");
  assert_string_equal(request.service, "81");
  assert_int_equal(uv_getnameinfo(loop, &request, note_name, NULL, 0), UV_EINVAL);
  assert_int_equal(uv_getnameinfo(loop, &request, note_name, &(struct sockaddr){AF_UNIX}, 0),
                   UV_EINVAL);
}

TEST(unknown_flags_for_a_name_are_refused) {
  skip_on_musl("musl's getnameinfo ignores them");
  uv_getnameinfo_t request;
  struct sockaddr_in four;
  assert_ok(uv_ip4_addr("127.0.0.1", 81, &four));
  assert_int_equal(uv_getnameinfo(loop, &request, NULL, (struct sockaddr *)&four, -1),
                   UV_EAI_BADFLAGS);
}

static int stalled;

static void end_slow_address(uv_getaddrinfo_t *request, int status, struct addrinfo *found) {
  (void)request, (void)found;
  stalled -= status == UV_EAI_AGAIN;
}

static void end_slow_name(uv_getnameinfo_t *request, int status, const char *host,
                          const char *service) {
  (void)request, (void)host, (void)service;
  stalled -= status == UV_EAI_AGAIN;
}

static const struct sockaddr *loopback(void) {
  static struct sockaddr_in address;
  assert_ok(uv_ip4_addr("127.0.0.1", 0, &address));
  return (struct sockaddr *)&address;
}

/* Far more look-ups than there are threads, none of which ends before release_crowd. */
static void stall_crowd(void) {
  static uv_getaddrinfo_t addresses[CROWD];
  static uv_getnameinfo_t names[CROWD];
  assert_ok(sem_init(&gate, 0, 0));
  stalled = 2 * CROWD;
  for (int i = 0; i < CROWD; i++) {
    assert_ok(uv_getaddrinfo(loop, &addresses[i], end_slow_address, "slow", NULL, NULL));
    assert_ok(uv_getnameinfo(loop, &names[i], end_slow_name, loopback(), 0));
  }
}

static void release_crowd(void) {
  assert_int_equal(stalled, 2 * CROWD);
  for (int i = 0; i < 2 * CROWD; i++)
    sem_post(&gate);
  assert_ok(uv_run(loop, UV_RUN_DEFAULT));
  assert_int_equal(stalled, 0);
}

static void end_scan(uv_fs_t *request) {
  note("scanned%d", (int)request->result);
  uv_fs_req_cleanup(request);
  uv_stop(loop);
}

TEST(slow_lookups_never_hold_up_file_work) {
  stall_crowd();
  write_file("file", "", 0);
  uv_fs_t scan;
  assert_ok(uv_fs_scandir(loop, &scan, ".", 0, end_scan));
  uv_run(loop, UV_RUN_DEFAULT);
  assert_notes("scanned1");
  release_crowd();
}

TEST(a_lookup_that_has_not_started_can_be_cancelled) {
  stall_crowd();
  uv_getaddrinfo_t address;
  uv_getnameinfo_t name;
  assert_ok(uv_getaddrinfo(loop, &address, note_address, "slow", NULL, NULL));
  assert_ok(uv_getnameinfo(loop, &name, note_name, loopback(), 0));
  assert_ok(uv_cancel((uv_req_t *)&address));
  assert_ok(uv_cancel((uv_req_t *)&name));
  assert_notes("");
  release_crowd();
  assert_notes("EAI_CANCELED EAI_CANCELED");
}
