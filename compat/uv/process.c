/*
 * Process handles: the parent's side of uv_spawn.
 *
 * Exits are learnt from SIGCHLD and not from pidfds, because programs can tell the two apart. The
 * handler overrides an inherited SIG_IGN, under which the kernel would discard the exit status, and
 * a running child costs no fd.
 */
#include "process_child.h"
#include "replaced.h"
#include "signals.h"
#include "stream.h"

#include <sys/wait.h>

enum { STANDARD_FDS = 3, FDS_ON_STACK = 8, PIPE_BUFFER_BYTES = 64 << 10 };
enum { STDIO_KINDS = UV_CREATE_PIPE | UV_INHERIT_FD | UV_INHERIT_STREAM };

static void on_child_signal(uv_signal_t *handle, int signum) {
  (void)signum;
  gyre_link exited;
  gyre_list_init(&exited);
  GYRE_LIST_EACH (link, &loop_of(handle->loop)->signals.children) {
    struct process *process = GYRE_CONTAINER_OF(link, struct process, link);
    if (RETRY(waitpid(process->pid, &process->status, WNOHANG)) == process->pid) {
      gyre_list_remove(link);
      gyre_list_append(&exited, link);
    }
  }
  for (gyre_link *link; (link = gyre_list_pop(&exited));) {
    struct process *process = GYRE_CONTAINER_OF(link, struct process, link);
    int status = process->status;
    handle_stop(&process->handle);
    if (process->exit_cb)
      process->exit_cb((uv_process_t *)process, WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                       WIFSIGNALED(status) ? WTERMSIG(status) : 0);
  }
}

/* The loop's own signal handle is in no list of handles, and does not keep the loop alive. */
static int watch_children(uv_loop_t *loop) {
  uv_signal_t *signal = &loop_of(loop)->signals.child_signal;
  if (!signal->loop) {
    uv_signal_init(loop, signal);
    uv_unref((uv_handle_t *)signal);
    handle_forget(&signal_of(signal)->handle);
  }
  return uv_signal_start(signal, on_child_signal, SIGCHLD);
}

void process_close(struct process *process) {
  struct loop_signals *signals = &loop_of(process->handle.loop)->signals;
  gyre_list_remove(&process->link);
  handle_stop(&process->handle);
  if (gyre_list_empty(&signals->children))
    uv_signal_stop(&signals->child_signal);
}

/* For each of the child's fds: what the child gets and, of a new pipe, the end that stays here. */
struct plumbing {
  int count;
  int *theirs, *ours;
};

static int create_pipe(const uv_stream_t *stream, int *ours, int *theirs) {
  if (!stream || stream->type != UV_NAMED_PIPE)
    return UV_EINVAL;
  int pair[2];
  int error = uv_socketpair(SOCK_STREAM, 0, pair, UV_NONBLOCK_PIPE, 0);
  if (error)
    return error;
  /* The kernel's size is larger, and a child that exits without flushing loses what did not fit. */
  for (int i = 0; i < 2 && !replaces_libuv_before(51); i++) {
    socket_set_int(pair[i], SOL_SOCKET, SO_RCVBUF, PIPE_BUFFER_BYTES);
    socket_set_int(pair[i], SOL_SOCKET, SO_SNDBUF, PIPE_BUFFER_BYTES);
  }
  *ours = pair[0];
  *theirs = pair[1];
  return 0;
}

static int prepare_fd(const uv_stdio_container_t *container, int *ours, int *theirs) {
  switch (container->flags & (unsigned)STDIO_KINDS) {
  case UV_IGNORE:
    return 0;
  case UV_CREATE_PIPE:
    return create_pipe(container->data.stream, ours, theirs);
  case UV_INHERIT_FD:
    *theirs = container->data.fd;
    break;
  case UV_INHERIT_STREAM:
    if (!container->data.stream || !is_stream(handle_of((uv_handle_t *)container->data.stream)))
      return UV_EINVAL;
    stream_let_fd_escape(stream_of(container->data.stream));
    *theirs = stream_fd(stream_of(container->data.stream));
    break;
  default:
    return UV_EINVAL;
  }
  return *theirs == -1 ? UV_EINVAL : 0;
}

/* The flags speak from the child's side. */
static int open_our_end(const uv_stdio_container_t *container, int fd) {
  return stream_open(stream_of(container->data.stream), fd,
                     (container->flags & UV_WRITABLE_PIPE ? HANDLE_READABLE : 0) |
                         (container->flags & UV_READABLE_PIPE ? HANDLE_WRITABLE : 0));
}

static int start_process(struct process *process, const uv_process_options_t *options,
                         const struct plumbing *plumbing) {
  uv_loop_t *loop = process->handle.loop;
  int error = watch_children(loop);
  pid_t pid = error ? error : child_start(loop, options, plumbing->theirs, plumbing->count);
  if (pid < 0)
    return pid;
  process->pid = pid;
  process->exit_cb = options->exit_cb;
  gyre_list_append(&loop_of(loop)->signals.children, &process->link);
  handle_start(&process->handle);
  return 0;
}

/* If stdio cannot be set up, the handle leaves the loop. The program may close it or not. */
static int spawn(struct process *process, const uv_process_options_t *options,
                 const struct plumbing *plumbing) {
  int error = 0;
  for (int i = 0; i < options->stdio_count && !error; i++)
    error = prepare_fd(&options->stdio[i], &plumbing->ours[i], &plumbing->theirs[i]);
  /* A program that fails to start still leaves its pipes open, and Node.js reads them to EOF. */
  int start_error = error ? error : start_process(process, options, plumbing);
  int opened = 0;
  for (int i = 0; i < options->stdio_count; i++) {
    if (plumbing->ours[i] < 0)
      continue;
    close(plumbing->theirs[i]);
    if (error || (error = open_our_end(&options->stdio[i], plumbing->ours[i])))
      close(plumbing->ours[i]);
    else
      opened = i + 1;
  }
  for (int i = 0; error && i < opened; i++)
    if (plumbing->ours[i] >= 0)
      stream_close(stream_of(options->stdio[i].data.stream));
  if (error)
    handle_forget(&process->handle);
  return error ? error : start_error;
}

int uv_spawn(uv_loop_t *loop, uv_process_t *handle, const uv_process_options_t *options) {
  struct process *process = process_of(handle);
  handle_init(loop, &process->handle, UV_PROCESS, sizeof *process);
  gyre_list_init(&process->link);
  if (!options->file)
    return UV_EINVAL;
  int count = options->stdio_count > STANDARD_FDS ? options->stdio_count : STANDARD_FDS;
  int on_stack[2 * FDS_ON_STACK];
  size_t size = 2 * (size_t)count * sizeof(int);
  int *fds = size <= sizeof on_stack ? on_stack : mem_alloc(size);
  if (!fds) {
    handle_forget(&process->handle);
    return UV_ENOMEM;
  }
  memset(fds, -1, size);
  int error = spawn(process, options, &(struct plumbing){count, fds, fds + count});
  if (fds != on_stack)
    mem_free(fds);
  return error;
}

int uv_kill(int pid, int signum) {
  return (int)or_error(kill(pid, signum));
}

/* A spawn that failed leaves pid 0, which to kill(2) means our whole process group. */
int uv_process_kill(uv_process_t *handle, int signum) {
  return handle->pid == 0 ? UV_ESRCH : uv_kill(handle->pid, signum);
}

/* As far as libuv looks: the first 16 fds, and those that follow them without a gap. */
void uv_disable_stdio_inheritance(void) {
  for (int fd = 0; fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 || fd < 16; fd++)
    continue;
}

uv_pid_t uv_process_get_pid(const uv_process_t *handle) {
  return handle->pid;
}
