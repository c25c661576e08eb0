/*
 * Resource limits.
 *
 * The libraries keep different numbers of fds, so a shortage is made by filling the table and then
 * freeing a few places. Calls that the program needs get their fds from above the limit.
 */
#include "uv_program.h"

#include <sys/resource.h>

enum { FD_LIMIT = 96 };

static int fillers[FD_LIMIT];
static unsigned filler_count, lifts;
static bool is_short_of_fds, limits_files;

/* Returns the limit that it replaces. */
static rlim_t set_limit(int resource, rlim_t soft) {
  struct rlimit limit;
  getrlimit(resource, &limit);
  rlim_t before = limit.rlim_cur;
  limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
  setrlimit(resource, &limit);
  return before;
}

void lift_fd_limit(void) {
  if (lifts++ == 0 && is_short_of_fds)
    set_limit(RLIMIT_NOFILE, UNUSED_FD);
}

void restore_fd_limit(void) {
  if (--lifts == 0 && is_short_of_fds)
    set_limit(RLIMIT_NOFILE, FD_LIMIT);
}

static void run_out_of_fds(void) {
  is_short_of_fds = true;
  set_limit(RLIMIT_NOFILE, FD_LIMIT);
  for (int fd; (fd = dup(STDOUT_FILENO)) >= 0;)
    fillers[filler_count++] = fd;
  for (long left = traced("fds left", ONE_OF(0, 0, 0, 1, 2)); left > 0; left--)
    close(fillers[--filler_count]);
}

void end_fd_shortage(void) {
  if (!is_short_of_fds)
    return;
  trace("  fds are plenty");
  is_short_of_fds = false;
  set_limit(RLIMIT_NOFILE, UNUSED_FD);
  while (filler_count > 0)
    close(fillers[--filler_count]);
}

/* The limits are above what a sanitizer maps. */
static void ask_memory_limit(void) {
  rlim_t space = set_limit(RLIMIT_AS, (rlim_t)PICK(-1, 1L << 45, 3L << 45));
  rlim_t data = set_limit(RLIMIT_DATA, (rlim_t)PICK(-1, 2L << 45));
  CALL(uv_get_constrained_memory());
  set_limit(RLIMIT_AS, space);
  set_limit(RLIMIT_DATA, data);
}

void change_limits(void) {
  unsigned choice = below(16);
  if (choice == 0 && !is_short_of_fds) {
    ask_memory_limit();
  } else if (choice < 4) {
    limits_files = true;
    set_limit(RLIMIT_FSIZE, (rlim_t)traced("file size limit", ONE_OF(0, 10, 4096, 5000, -1)));
  } else if (!is_short_of_fds) {
    run_out_of_fds();
  } else if (choice < 8) {
    end_fd_shortage();
  }
}

void limits_end(void) {
  end_fd_shortage();
  if (limits_files)
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
  limits_files = false;
}
