/*
 * uv_fs_poll_t: a stat request at intervals.
 *
 * Each start makes a survey. A stopped one lives on until the close phase after its last request,
 * and the handle's close callback comes a turn later, behind those of handles closed with it.
 */
#include "fs.h"

enum { NOT_YET_KNOWN = 1 };

struct survey {
  struct fs_poll *poll;
  struct survey *older;
  uv_fs_poll_cb callback;
  uint64_t interval_ms, asked_ms;
  gyre_timer timer; /* inactive from asking until the answer has been dealt with */
  gyre_hook retirement;
  uv_fs_t request;
  int status; /* of the last request */
  uv_stat_t seen;
  char path[];
};

static bool is_current(const struct survey *survey) {
  return survey->poll->surveys == survey && handle_is_active(&survey->poll->handle);
}

static void discard(struct survey *survey) {
  struct survey **place = &survey->poll->surveys;
  while (*place != survey)
    place = &(*place)->older;
  *place = survey->older;
  mem_free(survey);
}

static void on_retired(gyre_loop *core, gyre_hook *hook) {
  (void)core;
  struct survey *survey = GYRE_CONTAINER_OF(hook, struct survey, retirement);
  struct fs_poll *poll = survey->poll;
  discard(survey);
  if (!poll->surveys && handle_is_closing(&poll->handle))
    handle_queue_closed(&poll->handle);
}
SERVES_ALL(on_retired, uv_fs_poll_t);

static void retire(struct survey *survey) {
  gyre_loop *core = core_of(survey->poll->handle.loop);
  gyre_timer_stop(core, &survey->timer);
  gyre_defer_close(core, &survey->retirement, on_retired);
}

static bool same_time(uv_timespec_t left, uv_timespec_t right) {
  return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

static bool same_file(const uv_stat_t *left, const uv_stat_t *right) {
  return same_time(left->st_ctim, right->st_ctim) && same_time(left->st_mtim, right->st_mtim) &&
         same_time(left->st_birthtim, right->st_birthtim) && left->st_size == right->st_size &&
         left->st_mode == right->st_mode && left->st_uid == right->st_uid &&
         left->st_gid == right->st_gid && left->st_ino == right->st_ino &&
         left->st_dev == right->st_dev;
}

static void report_change(struct survey *survey) {
  static const uv_stat_t nothing;
  int status = (int)survey->request.result;
  const uv_stat_t *now = status ? &nothing : &survey->request.statbuf;
  bool changed =
      status ? status != survey->status
             : survey->status < 0 || (survey->status == 0 && !same_file(&survey->seen, now));
  if (changed)
    survey->callback((uv_fs_poll_t *)survey->poll, status, &survey->seen, now);
  survey->status = status;
  if (status == 0)
    survey->seen = *now;
}

static void on_due(gyre_loop *core, gyre_timer *timer);

/* Keeps to the beat, however long the request took. */
static void schedule(struct survey *survey) {
  uv_loop_t *loop = survey->poll->handle.loop;
  uint64_t late_ms = (uv_now(loop) - survey->asked_ms) % survey->interval_ms;
  gyre_timer_start(core_of(loop), &survey->timer, (survey->interval_ms - late_ms) * NS_PER_MS,
                   on_due);
}

static void on_answer(uv_fs_t *request) {
  struct survey *survey = GYRE_CONTAINER_OF(request, struct survey, request);
  uv_fs_req_cleanup(request);
  if (is_current(survey))
    report_change(survey);
  if (is_current(survey))
    schedule(survey);
  else
    retire(survey);
}

static int ask(struct survey *survey) {
  uv_loop_t *loop = survey->poll->handle.loop;
  survey->asked_ms = uv_now(loop);
  return uv_fs_stat(loop, &survey->request, survey->path, on_answer);
}

static void on_due(gyre_loop *core, gyre_timer *timer) {
  (void)core;
  struct survey *survey = GYRE_CONTAINER_OF(timer, struct survey, timer);
  if (ask(survey) != 0) /* out of memory, which says nothing about the file */
    schedule(survey);
}
SERVES_ALL(on_due, uv_fs_poll_t);

int uv_fs_poll_init(uv_loop_t *loop, uv_fs_poll_t *handle) {
  handle_init(loop, &fs_poll_of(handle)->handle, UV_FS_POLL, sizeof(struct fs_poll));
  return 0;
}

int uv_fs_poll_start(uv_fs_poll_t *handle, uv_fs_poll_cb poll_cb, const char *path,
                     unsigned int interval) {
  struct fs_poll *poll = fs_poll_of(handle);
  if (handle_is_active(&poll->handle))
    return 0;
  if (!path || handle_is_closing(&poll->handle))
    return UV_EINVAL;
  size_t path_size = strlen(path) + 1;
  struct survey *survey = mem_calloc(1, sizeof *survey + path_size);
  if (!survey)
    return UV_ENOMEM;
  survey->poll = poll;
  survey->older = poll->surveys;
  survey->callback = poll_cb;
  survey->interval_ms = interval ? interval : 1;
  survey->status = NOT_YET_KNOWN;
  memcpy(survey->path, path, path_size);
  gyre_unref(core_of(handle->loop), &survey->timer.source);
  poll->surveys = survey;
  int error = ask(survey);
  if (error)
    discard(survey);
  else
    handle_start(&poll->handle);
  return error;
}

int uv_fs_poll_stop(uv_fs_poll_t *handle) {
  struct fs_poll *poll = fs_poll_of(handle);
  if (!handle_is_active(&poll->handle))
    return 0;
  handle_stop(&poll->handle);
  if (gyre_active(&poll->surveys->timer.source))
    retire(poll->surveys);
  return 0;
}

int uv_fs_poll_getpath(uv_fs_poll_t *handle, char *buffer, size_t *size) {
  const struct fs_poll *poll = fs_poll_of(handle);
  return fs_report_path(handle_is_active(&poll->handle) ? poll->surveys->path : NULL, buffer, size);
}
