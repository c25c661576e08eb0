/* A libuv program for tests/cli/observe. Its first argument names what it does. */
#include "../support/quiet_fork.h"

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

static uv_timer_t timer;
static uv_idle_t idle;
static uv_pipe_t ends[2];
static char buffer[16] = "ping";

/* Exported, so that a trace can name them. */
void on_timer(uv_timer_t *handle);
void on_stat(uv_fs_t *request);
void on_written(uv_write_t *request, int status);
void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *bytes);
void on_closed(uv_handle_t *handle);

void on_timer(uv_timer_t *handle) {
  (void)handle;
  uv_sleep(30);
}

void on_stat(uv_fs_t *request) {
  uv_fs_req_cleanup(request);
}

void on_written(uv_write_t *request, int status) {
  (void)status;
  uv_close((uv_handle_t *)request->handle, on_closed);
}

void on_read(uv_stream_t *stream, ssize_t count, const uv_buf_t *bytes) {
  (void)bytes;
  if (count < 0)
    uv_close((uv_handle_t *)stream, NULL);
}

void on_closed(uv_handle_t *handle) {
  (void)handle;
}

static void give_buffer(uv_handle_t *handle, size_t size, uv_buf_t *out) {
  (void)handle, (void)size;
  *out = uv_buf_init(buffer, sizeof buffer);
}

static void work(uv_work_t *request) {
  (void)request;
}

static void do_everything(uv_loop_t *loop, const char *path) {
  static uv_fs_t stat_request;
  static uv_work_t work_request;
  static uv_write_t write_request;
  int fds[2];
  uv_socketpair(SOCK_STREAM, 0, fds, 0, 0);
  for (int i = 0; i < 2; i++) {
    uv_pipe_init(loop, &ends[i], 0);
    uv_pipe_open(&ends[i], fds[i]);
  }
  uv_write(&write_request, (uv_stream_t *)&ends[0], &(uv_buf_t){buffer, 4}, 1, on_written);
  uv_read_start((uv_stream_t *)&ends[1], give_buffer, on_read);
  uv_fs_stat(loop, &stat_request, path, on_stat);
  uv_queue_work(loop, &work_request, work, NULL);
  uv_run(loop, UV_RUN_DEFAULT);
  uv_timer_start(&timer, on_timer, 300, 0);
}

static void exit_now(uv_timer_t *handle) {
  on_timer(handle);
  exit(3);
}

static void die_now(uv_timer_t *handle) {
  (void)handle;
  raise(SIGKILL);
}

static void spin(uv_idle_t *handle) {
  static long turns;
  if (++turns == 5000 && handle->data)
    uv_idle_stop(handle);
}

/* Something befalls the trace while the loop spins: a shell command, or else this program closes
 * the trace's fd and opens "own" under that number. */
static void spin_through(uv_idle_t *handle) {
  static long turns;
  const char *command = handle->data;
  if (++turns == 200 && command && system(command) != 0) /* NOLINT(cert-env33-c) */
    exit(1);
  if (turns == 200 && !command) {
    struct stat trace, about;
    int own = open("own", O_WRONLY | O_CREAT, 0600);
    for (int fd = 0; fd < own && stat(getenv("GYRE_TRACE") + 1, &trace) == 0; fd++)
      if (fstat(fd, &about) == 0 && about.st_ino == trace.st_ino && about.st_dev == trace.st_dev)
        dup2(own, fd);
  }
  if (turns == 2000)
    uv_idle_stop(handle);
}

/* The library's writes come here, and find a slow disk if there is a third argument. */
static bool is_disk_slow;

ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset) {
  if (is_disk_slow)
    uv_sleep(30);
  return pwritev(fd, &(struct iovec){(void *)bytes, length}, 1, offset);
}

static void run_own_loop(void *unused) {
  (void)unused;
  uv_loop_t loop;
  uv_timer_t own;
  uv_loop_init(&loop);
  uv_timer_init(&loop, &own);
  uv_close((uv_handle_t *)&own, on_closed);
  uv_run(&loop, UV_RUN_DEFAULT);
  uv_loop_close(&loop);
}

/* One child goes on with the loop. Another starts afresh, elsewhere, after this process has ended.
 */
static void have_children(char *self) {
  uv_timer_start(&timer, on_timer, 0, 0);
  await_other_threads_asleep();
  if (fork() == 0)
    return;
  wait(NULL);
  pid_t parent = getpid();
  if (fork() != 0)
    return;
  while (getppid() == parent)
    uv_sleep(1);
  if (chdir("/") == 0)
    execl(self, self, "exit", NULL);
  _exit(1);
}

int main(int argc, char **argv) {
  uv_loop_t *loop = uv_default_loop();
  const char *what = argv[1];
  uv_timer_init(loop, &timer);
  uv_idle_init(loop, &idle);
  if (strcmp(what, "everything") == 0) {
    do_everything(loop, argc > 2 ? argv[2] : ".");
  } else if (strcmp(what, "exit") == 0 || strcmp(what, "die") == 0) {
    uv_timer_start(&timer, what[0] == 'e' ? exit_now : die_now, 1, 0);
  } else if (strcmp(what, "spin") == 0 || strcmp(what, "spin-for-ever") == 0) {
    idle.data = strchr(what, '-') ? NULL : &idle;
    alarm(60);
    uv_idle_start(&idle, spin);
  } else if (strcmp(what, "spin-through") == 0) {
    idle.data = argv[2];
    is_disk_slow = argc > 3;
    uv_idle_start(&idle, spin_through);
  } else if (strcmp(what, "threads") == 0) {
    uv_thread_t threads[3];
    for (int i = 0; i < 3; i++)
      uv_thread_create(&threads[i], run_own_loop, NULL);
    for (int i = 0; i < 3; i++)
      uv_thread_join(&threads[i]);
  } else if (strcmp(what, "children") == 0) {
    have_children(argv[0]);
  }
  return uv_run(loop, UV_RUN_DEFAULT);
}
