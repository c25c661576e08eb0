/* Handles and requests in the words of libuv's API. */
#include "describe.h"

#include "stream.h"

extern const struct relay __start_gyre_relays[] __attribute__((visibility("hidden")));
extern const struct relay __stop_gyre_relays[] __attribute__((visibility("hidden")));

void describe_for_libuv(const gyre_source *source, gyre_description *description) {
  const struct relay *relay = __start_gyre_relays;
  while (relay != __stop_gyre_relays && relay->function != description->function)
    relay++;
  if (relay == __stop_gyre_relays)
    return;
  description->name = relay->name;
  description->function = NULL;
  if (relay->describe)
    relay->describe((const char *)source - relay->source_offset, description);
}

/* ---- Handles ---- */

static const char *handle_name(uv_handle_type type) {
  switch (type) {
#define NAME(upper, lower)                                                                         \
  case UV_##upper:                                                                                 \
    return "uv_" #lower "_t";
    UV_HANDLE_TYPE_MAP(NAME)
#undef NAME
  default:
    return "uv_handle_t";
  }
}

/* One event can lead to several callbacks. This is the first. */
static gyre_function stream_callback(const struct stream *stream, bool readable) {
  if (stream->listens)
    return (gyre_function)stream->connection_cb;
  if (stream->connecting)
    return (gyre_function)stream->connecting->cb;
  if (readable)
    return (gyre_function)stream->read_cb;
  const gyre_link *writes =
      gyre_list_empty(&stream->finished_writes) ? &stream->writes : &stream->finished_writes;
  if (!gyre_list_empty(writes))
    return (gyre_function)GYRE_CONTAINER_OF(writes->next, struct write, link)->callback;
  return stream->shutting_down ? (gyre_function)stream->shutting_down->cb : NULL;
}

static gyre_function udp_callback(const struct udp *udp, bool readable) {
  if (readable || gyre_list_empty(&udp->sends))
    return (gyre_function)udp->recv_cb;
  return (gyre_function)GYRE_CONTAINER_OF(udp->sends.next, struct udp_send, link)->callback;
}

static gyre_function handle_callback(const struct handle *handle, bool readable) {
  if (handle_is_closing(handle))
    return (gyre_function)handle->close_cb;
  if (is_stream(handle))
    return stream_callback((const struct stream *)handle, readable);
  switch (handle->type) {
  case UV_UDP:
    return udp_callback((const struct udp *)handle, readable);
  case UV_TIMER:
    return (gyre_function)((const struct timer *)handle)->callback;
  case UV_ASYNC:
    return (gyre_function)((const struct async *)handle)->callback;
  case UV_POLL:
    return (gyre_function)((const struct poller *)handle)->callback;
  case UV_IDLE:
  case UV_PREPARE:
  case UV_CHECK:
    return (gyre_function)((const struct phase_hook *)handle)->idle;
  default:
    return NULL;
  }
}

void describe_handle(const void *owner, gyre_description *description) {
  const struct handle *handle = owner;
  description->name = handle_name(handle->type);
  description->function = handle_callback(handle, description->result & ~(int64_t)GYRE_OUT);
  handle_fd(owner, &description->fd);
}

/* ---- Requests ---- */

/* It starts in the order of uv_fs_type, which is part of the ABI. */
const char *const job_kind_names[] = {
    "uv_fs",          "uv_fs_open",      "uv_fs_close",   "uv_fs_read",     "uv_fs_write",
    "uv_fs_sendfile", "uv_fs_stat",      "uv_fs_lstat",   "uv_fs_fstat",    "uv_fs_ftruncate",
    "uv_fs_utime",    "uv_fs_futime",    "uv_fs_access",  "uv_fs_chmod",    "uv_fs_fchmod",
    "uv_fs_fsync",    "uv_fs_fdatasync", "uv_fs_unlink",  "uv_fs_rmdir",    "uv_fs_mkdir",
    "uv_fs_mkdtemp",  "uv_fs_rename",    "uv_fs_scandir", "uv_fs_link",     "uv_fs_symlink",
    "uv_fs_readlink", "uv_fs_chown",     "uv_fs_fchown",  "uv_fs_realpath", "uv_fs_copyfile",
    "uv_fs_lchown",   "uv_fs_opendir",   "uv_fs_readdir", "uv_fs_closedir", "uv_fs_statfs",
    "uv_fs_mkstemp",  "uv_fs_lutime",    "uv_queue_work", "uv_getaddrinfo", "uv_getnameinfo",
    "uv_random",
};
_Static_assert(sizeof job_kind_names / sizeof *job_kind_names == JOB_KINDS, "a name is missing");

static const char *request_name(const struct request *request) {
  switch (request->type) {
#define NAME(upper, lower)                                                                         \
  case UV_##upper:                                                                                 \
    return "uv_" #lower;
    UV_REQ_TYPE_MAP(NAME)
#undef NAME
  default:
    return "uv_req";
  }
}

static void describe_fs(const struct fs *fs, gyre_description *description) {
  if (fs->type >= 0 && fs->type <= UV_FS_LUTIME)
    description->name = job_kind_names[fs->type];
  description->function = (gyre_function)fs->callback;
  description->path = fs->path;
  description->fd = fs->fd;
}

void describe_request(const void *owner, gyre_description *description) {
  const struct request *request = owner;
  int64_t result = 0;
  description->name = request_name(request);
  switch (request->type) {
  case UV_FS:
    describe_fs(owner, description);
    result = ((const struct fs *)owner)->result;
    break;
  case UV_GETADDRINFO:
    description->function = (gyre_function)((const struct address_lookup *)owner)->callback;
    result = ((const struct address_lookup *)owner)->status;
    break;
  case UV_GETNAMEINFO:
    description->function = (gyre_function)((const struct name_lookup *)owner)->callback;
    result = ((const struct name_lookup *)owner)->status;
    break;
  case UV_RANDOM:
    description->function = (gyre_function)((const struct random_fill *)owner)->callback;
    result = ((const struct random_fill *)owner)->status;
    break;
  default:
    description->name = "uv_queue_work";
    description->function = (gyre_function)((const uv_work_t *)owner)->after_work_cb;
  }
  if (description->result == 0) /* else it was cancelled */
    description->result = result;
}

void trace_transfer_begin(uv_loop_t *loop, const void *request, int fd) {
  gyre_trace_begin(core_of(loop), request, request_name(request), fd);
}

void trace_transfer_end(uv_loop_t *loop, const void *request, int status) {
  gyre_trace_end(core_of(loop), request, request_name(request), status);
}
