/* Calls that need no handle, with arguments from the edges of their ranges and beyond. */
#include "uv_program.h"

#include <limits.h>

static void fill_buffer(void) {
  static int (*const calls[])(char *, size_t *) = {uv_exepath, uv_os_homedir, uv_os_tmpdir,
                                                   uv_os_gethostname};
  char text[256];
  size_t size = (size_t)PICK(0, 1, 2, 4, 5, sizeof text);
  CALL(calls[CALL(below(COUNT_OF(calls)))](PICK(0, 1, 1) ? text : NULL, below(8) ? &size : NULL));
  CALL(size);
}

static void use_environment(void) {
  const char *name = PICK_TEXT("UV_PROGRAM_NAME", "", "A=B", NULL);
  char text[8];
  size_t size = (size_t)PICK(0, 1, 3, 4, sizeof text);
  CALL(uv_os_setenv(name, PICK_TEXT("abc", "", NULL)));
  CALL(uv_os_getenv(name, below(8) ? text : NULL, &size));
  CALL(size);
  CALL(uv_os_unsetenv(name));
}

static void convert_address(void) {
  const char *text =
      PICK_TEXT("127.0.0.1", "127.1", "127.0.0.01", "256.0.0.1", "", " 127.0.0.1", "::1", "::1%lo",
                "::1%", "%lo", ":::", "::ffff:127.0.0.1", "::00001");
  int family = (int)PICK(AF_INET, AF_INET6, AF_INET6, AF_UNIX, -1);
  struct sockaddr_in6 address = {0};
  char name[64];
  CALL(uv_inet_pton(family, below(8) ? text : NULL, below(8) ? &address.sin6_addr : NULL));
  CALL(uv_inet_ntop(family, &address.sin6_addr, name, PICK(0, 1, 3, 4, 9, 10, sizeof name)));
  int port = (int)PICK(-1, 0, 65535, 65536);
  if (family == AF_INET)
    CALL(uv_ip4_addr(text, port, (struct sockaddr_in *)&address));
  else
    CALL(uv_ip6_addr(text, port, &address));
  CALL(address.sin6_port);
  address.sin6_family = (sa_family_t)family;
  CALL(uv_ip_name((struct sockaddr *)&address, name, PICK(0, 2, sizeof name)));
}

/* Each is refused before it asks anyone, or is numeric. */
static void look_up(void) {
  const struct addrinfo hints = {.ai_flags =
                                     AI_NUMERICHOST | AI_NUMERICSERV | (int)PICK(0, 1 << 20),
                                 .ai_family = (int)PICK(AF_INET, AF_INET6, 99),
                                 .ai_socktype = (int)PICK(SOCK_STREAM, 99)};
  const char *host = PICK_TEXT("127.0.0.1", "", "\xff", "a..b", NULL);
  const char *service = PICK_TEXT("80", "", "-1", "junk", NULL);
  uv_getaddrinfo_t request = {0};
  if (CALL(uv_getaddrinfo(&loop, below(8) ? &request : NULL, NULL, host, service, &hints)) == 0)
    uv_freeaddrinfo(request.addrinfo);
  uv_getnameinfo_t reverse;
  struct sockaddr_storage address = {(sa_family_t)PICK(AF_INET, AF_INET6, AF_UNIX, 0)};
  int flags = NI_NUMERICHOST | NI_NUMERICSERV | (int)PICK(0, NI_NAMEREQD, 1 << 20);
  CALL(uv_getnameinfo(&loop, &reverse, NULL, below(8) ? (void *)&address : NULL, flags));
}

static void make_pair(void) {
  int fds[2];
  int first = (int)PICK(0, UV_NONBLOCK_PIPE, 1, -1);
  int second = (int)PICK(0, UV_NONBLOCK_PIPE, 1, -1);
  long error = below(2) ? CALL(uv_pipe(fds, first, second))
                        : CALL(uv_socketpair(PICK(SOCK_STREAM, SOCK_DGRAM, 0, 99, -1),
                                             PICK(0, 0, 6, -1), fds, first, second));
  for (int i = 0; i < 2 && !error; i++) {
    CALL(fcntl(fds[i], F_GETFL) & O_NONBLOCK);
    CALL(fcntl(fds[i], F_GETFD));
    CALL(uv_guess_handle(fds[i]));
    close(fds[i]);
  }
}

static void pass_null(void) {
  uv_thread_t self = uv_thread_self();
  CALL(uv_os_uname(NULL));
  CALL(uv_os_get_passwd(NULL));
  CALL(uv_os_get_group(NULL, 0));
  CALL(uv_os_getpriority(0, NULL));
  CALL(uv_thread_getpriority(self, NULL));
  CALL(uv_thread_setname(NULL));
  CALL(uv_thread_getname(&self, NULL, 16));
  CALL(uv_gettimeofday(NULL));
  CALL(uv_clock_gettime((uv_clock_id)PICK(0, 2), NULL));
  CALL(uv_get_process_title(NULL, 16));
  CALL(uv_if_indextoname(1, NULL, NULL));
  CALL(uv_replace_allocator(NULL, realloc, calloc, free));
  CALL(uv_queue_work(&loop, &(uv_work_t){0}, NULL, NULL));
  /* The reference cancels no write, so only one that was never started can be compared. */
  uv_write_t unstarted = {.type = (uv_req_type)PICK(0, UV_WRITE, UV_CONNECT, UV_SHUTDOWN, 99)};
  CALL(uv_cancel((uv_req_t *)&unstarted));
}

static void pass_numbers(void) {
  uv_thread_t self = uv_thread_self();
  char bytes[32];
  size_t size = (size_t)PICK(0, 1, 2, 3, sizeof bytes);
  CALL(uv_if_indextoname((unsigned)PICK(0, 1, -1), bytes, &size));
  CALL(size);
  CALL(uv_random(NULL, NULL, bytes, PICK(0, 1, 1L << 31, -1), PICK(0, 0, 1), NULL));
  CALL(uv_os_setpriority(0, PICK(-21, 20, INT_MIN)));
  CALL(uv_thread_setpriority(self, PICK(-3, 3)));
  CALL(uv_thread_getaffinity(&self, bytes, PICK(0, sizeof bytes)));
  CALL(uv_thread_getname(&self, bytes, PICK(0, 1)));
  CALL(uv_clock_gettime((uv_clock_id)PICK(-1, 1, 2), &(uv_timespec64_t){0}));
  CALL(uv_kill(getpid(), PICK(-1, 0, 65, INT_MAX)));
  CALL(uv_guess_handle(PICK(-1, UNUSED_FD)));
  CALL(uv_loop_configure(&loop, (uv_loop_option)PICK(UV_LOOP_BLOCK_SIGNAL, 3, -1), SIGINT));
  CALL(uv_loop_close(&loop));
  CALL(uv_handle_size((uv_handle_type)PICK(0, UV_HANDLE, UV_FILE, UV_HANDLE_TYPE_MAX, -1)));
  CALL(uv_req_size((uv_req_type)PICK(0, UV_REQ, UV_REQ_TYPE_MAX, -1)));
  CALL(!uv_handle_type_name((uv_handle_type)PICK(0, UV_FILE, UV_HANDLE_TYPE_MAX, -1)));
  CALL(!uv_req_type_name((uv_req_type)PICK(0, UV_REQ, UV_REQ_TYPE_MAX, -1)));
  CALL(uv_translate_sys_error(PICK(0, 1, -1, INT_MAX)));
}

static void poll_oddly(void) {
  uv_poll_t poll;
  int folder = NEED(open(".", O_RDONLY));
  CALL(uv_poll_init(&loop, &poll, below(2) ? folder : (int)PICK(-1, UNUSED_FD)));
  close(folder);
}

void misuse_system(void) {
  static void (*const calls[])(void) = {fill_buffer, use_environment, convert_address, look_up,
                                        make_pair,   pass_null,       pass_numbers,    poll_oddly};
  trace("  no handle");
  calls[below(COUNT_OF(calls))]();
}
