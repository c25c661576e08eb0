/* All the operations of one fd: making their state, visiting them, and ending them. */
#include "state.h"

#include <sys/stat.h>

static void forget_backend(gyre_loop *loop, struct fd_client *client) {
  const struct fd_ops *ops = (struct fd_ops *)client;
  if (ops->reading.in_flight)
    op_complete_request(&loop->backend.host, &ops->reading.in_flight->request, GYRE_DECLINED);
  if (ops->writing.in_flight)
    op_complete_request(&loop->backend.host, &ops->writing.in_flight->request, GYRE_DECLINED);
}

static void free_ops(struct fd_client *client) {
  struct fd_ops *ops = (struct fd_ops *)client;
  if (ops->iov != &ops->first_iov)
    gyre_free(ops->iov);
  gyre_free(ops);
}

void fd_ops_init(struct fd_ops *ops, int fd) {
  static const struct fd_client_type type = {queues_flush, queues_interest, queues_report,
                                             forget_backend, free_ops};
  ops->client.type = &type;
  ops->fd = fd;
  ops->iov = &ops->first_iov;
  gyre_list_init(&ops->reading.ops);
  gyre_list_init(&ops->writing.ops);
  gyre_list_init(&ops->polls);
  gyre_list_init(&ops->files);
  gyre_list_init(&ops->others);
  gyre_list_init(&ops->stream_reads.behind);
  gyre_list_init(&ops->stream_writes.behind);
}

struct fd_ops *fd_ops_open(gyre_loop *loop, int fd, int *error) {
  if ((*error = fd_reserve(loop, fd)))
    return NULL;
  struct fd_ops *ops = fd_ops_at(loop, fd);
  if (ops)
    return ops;
  if (!(ops = allocate_zeroed(sizeof *ops))) {
    *error = -ENOMEM;
    return NULL;
  }
  fd_ops_init(ops, fd);
  loop->fds.entries[fd].client = &ops->client;
  return ops;
}

struct fd_ops *fd_ops_of(gyre_loop *loop, const gyre_op *op) {
  struct fd_ops *ops = fd_ops_at(loop, op->request.fd);
  return ops ? ops : &loop->ops.without_fd;
}

void fd_ops_each(gyre_loop *loop, void (*visit)(gyre_loop *, struct fd_ops *)) {
  visit(loop, &loop->ops.without_fd);
  for (size_t fd = 0; fd < loop->fds.count; fd++)
    if (fd_ops_at(loop, (int)fd))
      visit(loop, fd_ops_at(loop, (int)fd));
}

static bool is_lingering(gyre_link *link) {
  return op_of_fd_link(link)->progress & OP_LINGERING;
}

/* A visit may finish any operation, which then leaves the list, or lingers in another. None is
 * freed before its callback. */
static void visit_list(gyre_loop *loop, gyre_link *list, void (*visit)(gyre_loop *, gyre_op *)) {
  for (gyre_link *kept = list, *link; (link = kept->next) != list;) {
    bool was_lingering = kept != list && is_lingering(kept);
    visit(loop, op_of_fd_link(link));
    if (kept != list && (gyre_list_empty(kept) || is_lingering(kept) != was_lingering))
      kept = list;
    else if (kept->next == link)
      kept = link;
  }
}

void fd_ops_visit(gyre_loop *loop, struct fd_ops *ops, void (*visit)(gyre_loop *, gyre_op *)) {
  gyre_link *const lists[] = {&ops->files, &ops->reading.ops, &ops->writing.ops, &ops->polls,
                              &ops->others};
  for (size_t i = 0; i < COUNT_OF(lists); i++)
    visit_list(loop, lists[i], visit);
}

static void cancel_for_release(gyre_loop *loop, gyre_op *op) {
  if (op->progress & OP_WAITING)
    chain_cancel(loop, op, true);
  else
    gyre_cancel(loop, op);
}

/* No cancel hurries a disk, so the loop waits for it in the backend no more than on a worker. */
static bool waits_for_disk(const struct fd_ops *ops) {
  return !gyre_list_empty(&ops->files) && file_type(ops->fd) != S_IFSOCK;
}

int fd_ops_release(gyre_loop *loop, struct fd_ops *ops) {
  struct op_queue *const queues[] = {&ops->reading, &ops->writing};
  /* What the backend holds ends first, so that callbacks keep the order of their operations. */
  bool attached = has_own_backend(loop);
  read_ahead_stop_after_fork(loop);
  for (size_t i = 0; i < COUNT_OF(queues); i++)
    if (queues[i]->in_flight)
      gyre_cancel(loop, head_of(queues[i]));
  if (!gyre_list_empty(&ops->files)) /* a worker may have finished with them */
    mailbox_collect_jobs(loop);
  visit_list(loop, &ops->files, cancel_for_release);
  if (attached && loop->backend.main->type->release_fd && !waits_for_disk(ops))
    loop->backend.main->type->release_fd(loop->backend.main, ops->fd);
  fd_ops_visit(loop, ops, cancel_for_release);
  gyre_timer_stop(loop, &ops->deadline);
  ops->reading.has_received = ops->receives_ahead = false;
  ops->cut_send = ops->cut_write = NULL;
  ops->udp = (struct udp_facts){0};
  loop->ops.released = true;
  bool lingers = UNLIKELY(loop->ops.pins > 0) && zero_copy_release(loop, ops, NULL);
  return gyre_list_empty(&ops->files) && !lingers ? 0 : -EBUSY;
}

/* Takes requests back from the backend. As the caller cancelled none, the loop does them itself. */
void fd_ops_recall(gyre_loop *loop, const struct fd_ops *ops) {
  const struct op_queue *const queues[] = {&ops->reading, &ops->writing};
  for (size_t i = 0; i < COUNT_OF(queues); i++)
    if (queues[i]->in_flight && !(queues[i]->in_flight->progress & OP_CANCELLED))
      loop->backend.main->type->cancel(loop->backend.main, &queues[i]->in_flight->request);
}

int make_nonblocking(gyre_loop *loop, int fd) {
  if (loop->fds.entries[fd].flags & FD_NONBLOCKING)
    return 0;
  int flags = fcntl(fd, F_GETFL);
  if (flags < 0 || (!(flags & O_NONBLOCK) && fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0))
    return -errno;
  loop->fds.entries[fd].flags |= FD_NONBLOCKING;
  return 0;
}

int prepare_nonblocking(gyre_loop *loop, const gyre_request *request) {
  return make_nonblocking(loop, request->fd);
}

int check_not_read_ahead(const gyre_loop *loop, int fd) {
  return fd_ops_at(loop, fd)->receives_ahead ? -EBUSY : 0;
}
