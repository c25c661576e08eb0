/* A seccomp filter that libuv lives with does no harm, whenever it comes and whatever it does. */
#include "files.h"
#include "filter.h"
#include "libuv.h"

#include <poll.h>
#include <sys/eventfd.h>

/* ---- Ordinary work ---- */

enum { ROUNDS = 4 };

static uv_loop_t own;
static _Alignas(BLOCK_BYTES) char block[BLOCK_BYTES];
static uv_fs_t fs;

static void on_file_call(uv_fs_t *request) {
  (void)request;
}

static ssize_t result_of(int error) {
  assert_ok(error);
  assert_ok(uv_run(&own, UV_RUN_DEFAULT));
  uv_fs_req_cleanup(&fs);
  return fs.result;
}

static void use_file(int flags) {
  const uv_buf_t buffer = {block, sizeof block};
  assert_ok(result_of(uv_fs_stat(&own, &fs, "file", on_file_call)));
  assert_int_equal(fs.statbuf.st_size, 2 * BLOCK_BYTES);
  assert_int_equal(result_of(uv_fs_lstat(&own, &fs, "missing", on_file_call)), UV_ENOENT);
  assert_ok(result_of(uv_fs_access(&own, &fs, "file", R_OK, on_file_call)));
  int fd = (int)result_of(uv_fs_open(&own, &fs, "file", flags, 0, on_file_call));
  assert_ok(result_of(uv_fs_fstat(&own, &fs, fd, on_file_call)));
  for (int i = 0; i < 2 * ROUNDS; i++) {
    assert_int_equal(
        result_of(uv_fs_read(&own, &fs, fd, &buffer, 1, i ? BLOCK_BYTES : -1, on_file_call)),
        BLOCK_BYTES);
    assert_int_equal(block_index(block), i > 0);
  }
  assert_ok(result_of(uv_fs_close(&own, &fs, fd, on_file_call)));
}

static void on_alloc(uv_handle_t *handle, size_t size, uv_buf_t *buffer) {
  (void)handle, (void)size;
  *buffer = uv_buf_init(block, sizeof block);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
  note("%.*s", (int)size, buffer->base);
  uv_close((uv_handle_t *)stream, NULL);
}

static void use_sockets(void) {
  uv_tcp_t ends[2];
  int fds[2];
  make_tcp_pair(fds);
  for (int i = 0; i < 2; i++) {
    const uv_buf_t pieces[] = {{(char[]){"a"}, 1}, {(char[]){"a"}, 1}};
    assert_ok(uv_tcp_init(&own, &ends[i]));
    assert_ok(uv_tcp_open(&ends[i], fds[i]));
    assert_ok(uv_read_start((uv_stream_t *)&ends[i], on_alloc, on_read));
    const uv_buf_t whole = {(char[]){"aa"}, 2};
    assert_int_equal(uv_try_write((uv_stream_t *)&ends[i], i ? pieces : &whole, i + 1), 2);
  }
  assert_ok(uv_run(&own, UV_RUN_DEFAULT));
  assert_notes("aa aa");
}

static void work(void) {
  for (int round = 0; round < ROUNDS; round++) {
    use_file(O_RDONLY);
    use_file(O_RDONLY | O_DIRECT);
    use_sockets();
  }
}

static void work_on_this_thread(void *unused) {
  (void)unused;
  work();
}

static void work_and_close(void) {
  uv_thread_t thread;
  work();
  assert_ok(uv_thread_create(&thread, work_on_this_thread, NULL));
  assert_ok(uv_thread_join(&thread));
  assert_ok(uv_loop_close(&own));
}

/* ---- Filters ---- */

/* What libuv, libc and the sanitizers need for that work, with the start of a test program. A ring
 * that changes thread also needs poll and restart_syscall. libuv 1.44 needs epoll_wait too, which
 * is left out so that Gyre cannot come to rely on it. */
#ifdef __x86_64__
#define OLDER_CALLS SYS_access, SYS_arch_prctl, SYS_open, SYS_poll, SYS_readlink
#else
#define OLDER_CALLS SYS_ppoll
#endif
static const unsigned allowed[] = {SYS_accept4,
                                   SYS_bind,
                                   SYS_brk,
                                   SYS_clock_getres,
                                   SYS_clock_gettime,
                                   SYS_clone,
                                   SYS_clone3,
                                   SYS_close,
                                   SYS_connect,
                                   SYS_epoll_create1,
                                   SYS_epoll_ctl,
                                   SYS_epoll_pwait,
                                   SYS_eventfd2,
                                   SYS_execve,
                                   SYS_exit,
                                   SYS_exit_group,
                                   SYS_faccessat,
                                   SYS_fcntl,
                                   SYS_fstat,
                                   SYS_futex,
                                   SYS_getpeername,
                                   SYS_getpid,
                                   SYS_getrandom,
                                   SYS_getsockname,
                                   SYS_getsockopt,
                                   SYS_gettid,
                                   SYS_io_uring_enter,
                                   SYS_io_uring_setup,
                                   SYS_ioctl,
                                   SYS_listen,
                                   SYS_madvise,
                                   SYS_membarrier,
                                   SYS_mmap,
                                   SYS_mprotect,
                                   SYS_munmap,
                                   SYS_newfstatat,
                                   SYS_openat,
                                   SYS_pipe2,
                                   SYS_prctl,
                                   SYS_pread64,
                                   SYS_prlimit64,
                                   SYS_read,
                                   SYS_readlinkat,
                                   SYS_restart_syscall,
                                   SYS_rseq,
                                   SYS_rt_sigaction,
                                   SYS_rt_sigprocmask,
                                   SYS_rt_sigreturn,
                                   SYS_sched_getaffinity,
                                   SYS_sched_yield,
                                   SYS_set_robust_list,
                                   SYS_set_tid_address,
                                   SYS_setsockopt,
                                   SYS_sigaltstack,
                                   SYS_socket,
                                   SYS_statx,
                                   SYS_uname,
                                   SYS_wait4,
                                   SYS_write,
                                   SYS_writev,
#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ < 33 /* for its loader */
                                   SYS_lseek,
                                   SYS_stat,
#endif
                                   OLDER_CALLS};
static const unsigned actions[] = {SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_TRAP,
                                   SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ERRNO | ENOSYS};
static void (*confine)(void);
static unsigned action;

static void allow_only_libuvs_calls(void) {
  install_filter(allowed, COUNT_OF(allowed), SECCOMP_RET_ALLOW, action);
}

static void work_on_new_loop(void) {
  assert_ok(uv_loop_init(&own));
  work_and_close();
}

static void confine_first(void) {
  confine();
  work_on_new_loop();
}

static void confine_before_the_first_run(void) {
  assert_ok(uv_loop_init(&own));
  confine();
  work_and_close();
}

static void confine_after_some_work(void) {
  assert_ok(uv_loop_init(&own));
  work();
  confine();
  work_and_close();
}

static void inherit(void) {
  confine();
  run_again("work");
}

static void inherit_one_and_add_another(void) {
  forbid(SYS_acct, SECCOMP_RET_KILL_PROCESS);
  run_again("confine");
}

static void work_in_child(void) {
  assert_ok(uv_loop_fork(&own));
  work_and_close();
}

static void fork_after_some_work(void) {
  assert_ok(uv_loop_init(&own));
  work();
  run_in_child(work_in_child);
  work_and_close();
}

__attribute__((constructor)) static void work_after_exec(void) {
  if (!is_run_again())
    return;
  action = SECCOMP_RET_KILL_PROCESS;
  confine = allow_only_libuvs_calls;
  if (is_run_again_as("confine"))
    confine_after_some_work();
  else if (is_run_again_as("fork"))
    fork_after_some_work();
  else
    work_on_new_loop();
  _exit(0);
}

static const char *backend;
static void (*scenario)(void);

static void run_scenario(void) {
  assert_ok(setenv("GYRE_BACKEND", backend, 1));
  assert_ok(unsetenv("GYRE_OPTIONS"));
  scenario();
}

static void run_on_auto_and_epoll(void (*body)(void)) {
  write_blocks("file", 2);
  settle_atime("file");
  scenario = body;
  backend = "auto";
  run_in_child(run_scenario);
  backend = "epoll";
  run_in_child(run_scenario);
}

static void (*const moments[])(void) = {confine_first, confine_before_the_first_run,
                                        confine_after_some_work, inherit};

TEST(hazard_28_a_list_of_libuvs_syscalls_is_enough) {
  since_libuv(45);
  confine = allow_only_libuvs_calls;
  for (size_t a = 0; a < COUNT_OF(actions); a++)
    for (size_t m = 0; m < COUNT_OF(moments); m++) {
      action = actions[a];
      run_on_auto_and_epoll(moments[m]);
    }
}

TEST(a_filter_may_come_on_top_of_an_inherited_one) {
  since_libuv(45);
  run_on_auto_and_epoll(inherit_one_and_add_another);
}

static bool senders_linger;

/* Stands for a sender that loses its CPU just after it has woken the loop. */
__attribute__((visibility("default"))) int eventfd_write(int fd, eventfd_t value) {
  int result = write(fd, &value, sizeof value) < 0 ? -1 : 0;
  if (senders_linger)
    poll(NULL, 0, 100);
  return result;
}

static uv_async_t wake_up;

static void send_to_a_sleeping_loop(void *unused) {
  (void)unused;
  poll(NULL, 0, 20);
  assert_ok(uv_async_send(&wake_up));
}

static void close_wake_up(uv_async_t *async) {
  uv_close((uv_handle_t *)async, NULL);
}

static void close_while_a_sender_lingers(void) {
  uv_thread_t thread;
  senders_linger = true;
  action = SECCOMP_RET_KILL_PROCESS;
  allow_only_libuvs_calls();
  assert_ok(uv_loop_init(&own));
  assert_ok(uv_async_init(&own, &wake_up, close_wake_up));
  assert_ok(uv_thread_create(&thread, send_to_a_sleeping_loop, NULL));
  assert_ok(uv_run(&own, UV_RUN_DEFAULT));
  assert_ok(uv_thread_join(&thread));
}

TEST(a_long_wait_for_another_thread_needs_no_other_syscall) {
  since_libuv(45);
  run_on_auto_and_epoll(close_while_a_sender_lingers);
}

static void forbid_the_ring(void) {
  const unsigned calls[] = {SYS_io_uring_enter, SYS_io_uring_register};
  install_filter(calls, COUNT_OF(calls), SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
}

static void on_write(uv_fs_t *request) {
  assert_int_equal(request->result, BLOCK_BYTES);
  uv_fs_req_cleanup(request);
}

/* libuv enters a ring of its own only to change what it watches. */
static void forbid_the_ring_during_writes(void) {
  uv_fs_t writes[3];
  assert_ok(uv_loop_init(&own));
  use_file(O_RDONLY | O_DIRECT);
  int fd = open_direct("file", O_WRONLY);
  memset(block, 1, sizeof block);
  for (size_t i = 0; i < COUNT_OF(writes); i++)
    assert_ok(uv_fs_write(&own, &writes[i], fd, &(uv_buf_t){block, sizeof block}, 1, 0, on_write));
  forbid_the_ring();
  assert_ok(uv_run(&own, UV_RUN_DEFAULT));
  use_file(O_RDONLY | O_DIRECT);
}

TEST(hazard_28_a_filter_that_kills_for_the_ring_may_come_while_it_works) {
  run_on_auto_and_epoll(forbid_the_ring_during_writes);
}

static void inherit_a_ban_on_looking(void) {
  const unsigned calls[] = {SYS_wait4, SYS_openat2, SYS_preadv2};
  assert_ok(setenv("GYRE_BACKEND", "epoll", 1));
  assert_ok(setenv("GYRE_OPTIONS", "cached_files=0", 1));
  install_filter(calls, COUNT_OF(calls), SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
  run_again("work");
}

TEST(epoll_without_cached_files_tries_nothing_out) {
  write_blocks("file", 2);
  run_in_child(inherit_a_ban_on_looking);
}

static void refuse_statx(void) {
  forbid(SYS_statx, action);
}

TEST(files_can_be_examined_without_statx) {
  const int errors[] = {EPERM, ENOSYS, EINVAL, EOPNOTSUPP};
  confine = refuse_statx;
  for (size_t e = 0; e < COUNT_OF(errors); e++) {
    action = SECCOMP_RET_ERRNO | errors[e];
    run_on_auto_and_epoll(confine_after_some_work);
    run_on_auto_and_epoll(inherit);
  }
}

static void compare_with_and_without_statx(void) {
  assert_ok(uv_fs_stat(NULL, &fs, "file", NULL));
  uv_stat_t expected = fs.statbuf;
  expected.st_birthtim = expected.st_ctim;
  forbid(SYS_statx, SECCOMP_RET_ERRNO | EPERM);
  assert_ok(uv_fs_stat(NULL, &fs, "file", NULL));
  assert_memory_equal(&fs.statbuf, &expected, sizeof expected);
}

TEST(without_statx_the_birth_time_is_the_time_of_the_last_change) {
  write_blocks("file", 1);
  sleep_ms(10);
  assert_ok(chmod("file", 0600));
  run_in_child(compare_with_and_without_statx);
}

/* gVisor cannot wipe a page in a child. */
static void inherit_a_refusal_of_madvise(void) {
  forbid(SYS_madvise, SECCOMP_RET_ERRNO | EINVAL);
  run_again("fork");
}

TEST(forks_are_noticed_without_madvise) {
  run_on_auto_and_epoll(inherit_a_refusal_of_madvise);
}
