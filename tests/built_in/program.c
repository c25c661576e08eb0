/* A program with libuv built in. It uses each kind of libuv's state.
 * Its argument, if any, is a library to load late. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                      \
      exit(EXIT_FAILURE);                                                                          \
    }                                                                                              \
  } while (0)

#if UV_VERSION_MINOR < 46
__attribute__((weak)) int uv_pipe_bind2(uv_pipe_t *handle, const char *name, size_t length,
                                        unsigned flags);
__attribute__((weak)) int uv_pipe_connect2(uv_connect_t *request, uv_pipe_t *handle,
                                           const char *name, size_t length, unsigned flags,
                                           uv_connect_cb callback);
#endif

enum { STEPS = 5 };

static int finished;
static uv_pipe_t output;
static char received[16];

static void on_timer(uv_timer_t *timer) {
  CHECK(uv_handle_get_data((uv_handle_t *)timer) == &finished); /* shorter than a jump */
  uv_close((uv_handle_t *)timer, NULL);
  finished++;
}

static void work(uv_work_t *request) {
  request->data = &finished;
}

static void after_work(uv_work_t *request, int status) {
  CHECK(status == 0 && uv_req_get_data((uv_req_t *)request) == &finished);
  finished++;
}

static void on_stat(uv_fs_t *request) {
  CHECK(uv_fs_get_result(request) == 0 && S_ISDIR(request->statbuf.st_mode));
  uv_fs_req_cleanup(request);
  finished++;
}

static void on_child_exit(uv_process_t *child, int64_t status, int signal_number) {
  CHECK(status == 3 && signal_number == 0);
  uv_close((uv_handle_t *)child, NULL);
  finished++;
}

static void give_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  (void)handle, (void)suggested;
  size_t used = strlen(received);
  *buffer = (uv_buf_t){received + used, sizeof received - used - 1};
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
  (void)buffer;
  if (size >= 0)
    return;
  CHECK(size == UV_EOF && strcmp(received, "hello\n") == 0);
  uv_close((uv_handle_t *)stream, NULL);
  finished++;
}

static int send_buffer_size(int fd) {
  int size;
  CHECK(getsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof size}) == 0);
  return size;
}

/* libuv sets it from 1.51 on, and the kernel doubles what it is given. */
static void check_pipe_size(void) {
  const char *wanted = getenv("PIPE_SIZE");
  int fd, plain[2];
  CHECK(uv_fileno((uv_handle_t *)&output, &fd) == 0);
  CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, plain) == 0);
  CHECK(!wanted || send_buffer_size(fd) ==
                       (strcmp(wanted, "set") == 0 ? 128 << 10 : send_buffer_size(plain[0])));
}

static void start_child(uv_loop_t *loop, uv_process_t *child) {
  const char *arguments[] = {"/bin/sh", "-c", "echo hello; exit 3", NULL};
  char *no_variables[] = {NULL};
  uv_stdio_container_t stdio[] = {
      {.flags = UV_IGNORE},
      {.flags = UV_CREATE_PIPE | UV_WRITABLE_PIPE, .data.stream = (uv_stream_t *)&output},
  };
  const uv_process_options_t options = {.exit_cb = on_child_exit,
                                        .file = arguments[0],
                                        .args = (char **)arguments,
                                        .env = no_variables,
                                        .stdio_count = 2,
                                        .stdio = stdio};
  CHECK(uv_pipe_init(loop, &output, 0) == 0 && uv_spawn(loop, child, &options) == 0);
  check_pipe_size();
  CHECK(uv_read_start((uv_stream_t *)&output, give_buffer, on_read) == 0);
}

/* libuv pads the name before 1.48, and has only padding before 1.46. */
static void check_abstract_name(uv_loop_t *loop) {
  const char *wanted = getenv("ABSTRACT_NAME");
  if (!wanted)
    return;
  char name[128] = "";
  size_t length = 1 + (size_t)sprintf(name + 1, "gyre-test-%d", uv_os_getpid()), size = sizeof name;
  uv_pipe_t server, client;
  uv_connect_t request;
  int fd;
  bool is_lost = strcmp(wanted, "lost") == 0;
  CHECK(uv_pipe_init(loop, &server, 0) == 0);
  CHECK((is_lost ? uv_pipe_bind(&server, name) : uv_pipe_bind2(&server, name, length, 0)) == 0);
  CHECK(uv_fileno((uv_handle_t *)&server, &fd) == 0 && listen(fd, 1) == 0);
  CHECK(uv_pipe_init(loop, &client, 0) == 0);
  if (is_lost)
    uv_pipe_connect(&request, &client, name, NULL);
  else
    CHECK(uv_pipe_connect2(&request, &client, name, length, 0, NULL) == 0);
  CHECK(uv_pipe_getpeername(&client, name, &size) == 0);
  CHECK(size == (strcmp(wanted, "exact") == 0 ? length : 108) && !name[1] == is_lost);
  uv_close((uv_handle_t *)&client, NULL);
  uv_close((uv_handle_t *)&server, NULL);
  CHECK(uv_run(loop, UV_RUN_DEFAULT) == 0);
}

/* From 1.49 on, a copy gets its source's times, and its owner if root makes it. */
static void check_copy(void) {
  const char *wanted = getenv("COPY");
  if (!wanted)
    return;
  uv_fs_t request;
  struct stat source, copy;
  CHECK(uv_fs_copyfile(NULL, &request, "empty", "copy", UV_FS_COPYFILE_EXCL, NULL) == 0);
  CHECK(stat("empty", &source) == 0 && stat("copy", &copy) == 0 && unlink("copy") == 0);
  bool is_new = strcmp(wanted, "new") == 0;
  CHECK((copy.st_mtime != source.st_mtime) == is_new);
  CHECK(copy.st_uid == (is_new ? geteuid() : source.st_uid));
}

static void check_no_writable_code(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  CHECK(maps);
  for (char line[512]; fgets(line, sizeof line, maps);)
    CHECK(!strstr(line, " rwx"));
  fclose(maps);
}

int main(int argc, char **argv) {
  CHECK(!dlerror());
  uv_loop_t *loop = uv_default_loop();
  CHECK(loop);
  uv_timer_t timer = {.data = &finished};
  uv_work_t job;
  uv_fs_t request;
  uv_process_t child;
  CHECK(argc < 2 || dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL));
  check_abstract_name(loop);
  check_copy();
  CHECK(uv_timer_init(loop, &timer) == 0 && uv_timer_start(&timer, on_timer, 1, 0) == 0);
  CHECK(uv_queue_work(loop, &job, work, after_work) == 0);
  CHECK(uv_fs_stat(loop, &request, "/", on_stat) == 0);
  start_child(loop, &child);
  CHECK(uv_run(loop, UV_RUN_DEFAULT) == 0 && finished == STEPS && uv_loop_close(loop) == 0);
  check_no_writable_code();
  const char *keeps_credentials = getenv("KEEPS_CREDENTIALS");
  if (keeps_credentials) {
    int (*is_using_io_uring)(void) = dlsym(RTLD_DEFAULT, "uv__node_patch_is_using_io_uring");
    unsetenv("GYRE_OPTIONS"); /* which ends no ring */
    CHECK(is_using_io_uring() == (strcmp(keeps_credentials, "yes") == 0));
  }
  puts("finished");
  return 0;
}
