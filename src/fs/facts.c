/*
 * What the loop needs to know about an open file, and above all whether a read can start without
 * waiting.
 *
 * Starting a read may look up the file's block map, and update its atime through the journal. Both
 * can wait for the disk whatever the caller's flags say. So a file that is read often earns trust
 * through a survey. The trust is short, since the kernel may reclaim what it has in memory, and it
 * ends when the file changes.
 */
#include "state.h"

#include <stdlib.h>

enum { RENEWAL_NS = TRUST_NS / 2 };
enum { RELATIME_MAX_S = 24 * 3600, MARGIN_S = 60 };

static bool describe(gyre_loop *loop, int fd, unsigned mask, struct statx *about) {
  loop->counters.io_calls++;
  return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, mask, about) == 0;
}

static void learn_mount(gyre_loop *loop, int fd, struct file_view *view) {
  struct statx listed;
  if (!describe(loop, fd, STATX_MNT_ID, &listed))
    return;
  if (mount_look_up(view->mount, mount_id_of(&listed), false)) {
    mount_flags(view->mount, &view->mount_flags);
    return;
  }
  struct survey *survey = ask_survey(&loop->fs, SURVEY_MOUNT);
  survey->mount = view->mount;
  survey->listed_mount = mount_id_of(&listed);
}

bool view_file(gyre_loop *loop, int fd, unsigned mask, struct file_view *view) {
  if (!describe(loop, fd, mask | MOUNT_ID_MASK, &view->about))
    return not_inline(loop, REASON_FAILS);
  if (!(view->about.stx_mask & (MOUNT_ID_MASK | STATX_MNT_ID)))
    return not_inline(loop, REASON_UNTRUSTED_MOUNT);
  view->mount = mount_key(&view->about);
  mode_t mode = view->about.stx_mode;
  bool is_unlisted = S_ISSOCK(mode) || (mode & S_IFMT) == 0 || S_ISFIFO(mode);
  if (!mount_flags(view->mount, &view->mount_flags) && !is_unlisted)
    learn_mount(loop, fd, view);
  return true;
}

bool mount_is_local(gyre_loop *loop, const struct file_view *view) {
  if (view->mount_flags & MOUNT_LOCAL)
    return true;
  if (!S_ISREG(view->about.stx_mode) && !S_ISDIR(view->about.stx_mode))
    return not_inline(loop, REASON_SPECIAL_FILE);
  return not_inline(loop, loop->fs.survey.questions & SURVEY_MOUNT ? REASON_UNPROVEN
                                                                   : REASON_UNTRUSTED_MOUNT);
}

/* As F_GETFL, so every bit is set for a bad fd. */
int status_flags(gyre_loop *loop, int fd) {
  loop->counters.io_calls++;
  return fcntl(fd, F_GETFL);
}

static bool is_later(struct statx_timestamp a, struct statx_timestamp b) {
  return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

bool atime_is_due(const struct file_view *view) {
  const struct statx *about = &view->about;
  if (view->mount_flags & MOUNT_NOATIME)
    return false;
  return !(view->mount_flags & MOUNT_RELATIME) || !is_later(about->stx_atime, about->stx_mtime) ||
         !is_later(about->stx_atime, about->stx_ctime) ||
         time(NULL) - about->stx_atime.tv_sec > RELATIME_MAX_S - MARGIN_S;
}

bool atime_is_nearly_due(const struct file_view *view) {
  int64_t age_s = time(NULL) - view->about.stx_atime.tv_sec;
  return llabs(age_s) <= 1 || llabs(age_s - RELATIME_MAX_S) <= MARGIN_S;
}

bool asks_for_survey(gyre_loop *loop, int fd, const struct file_view *view, uint64_t now_ns) {
  uint64_t file = file_key(&view->about);
  bool was_read_lately = fact_holds(file, FACT_READ_LATELY, now_ns);
  fact_note(file, FACT_READ_LATELY, now_ns + TRUST_NS);
  if (!was_read_lately || fact_holds(file, FACT_SURVEYED_LATELY, now_ns))
    return false;
  fact_note(file, FACT_SURVEYED_LATELY, now_ns + RENEWAL_NS);
  struct survey *survey = ask_survey(&loop->fs, SURVEY_FILE);
  survey->fd = fd;
  survey->file = file;
  survey->size = view->about.stx_size;
  return true;
}

unsigned fs_facts(gyre_loop *loop, int fd, bool for_read, uint64_t *size) {
  struct file_view view;
  int flags = status_flags(loop, fd);
  /* Asking for a file's times makes the kernel keep finer ones, which costs its writers. */
  if ((flags & O_NONBLOCK) || !view_file(loop, fd, for_read ? READ_MASK : STATX_TYPE, &view) ||
      !S_ISREG(view.about.stx_mode) || !(view.mount_flags & MOUNT_LOCAL))
    return 0;
  *size = view.about.stx_size;
  uint64_t now_ns = real_clock_ns();
  bool is_mapped = for_read && !(view.mount_flags & (MOUNT_LAYERED | MOUNT_IN_MEMORY)) &&
                   !asks_for_survey(loop, fd, &view, now_ns) &&
                   fact_holds(file_key(&view.about), FACT_MAPPED, now_ns) &&
                   ((flags & O_NOATIME) || !atime_is_due(&view));
  return GYRE_FILE_REGULAR | (flags & O_DIRECT ? GYRE_FILE_DIRECT : 0) |
         (flags & O_APPEND ? GYRE_FILE_APPEND : 0) | (is_mapped ? GYRE_FILE_MAPPED : 0);
}
