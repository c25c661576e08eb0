/* Reading clocks, and sleeping. */
#include "fd.h"
#include "scan.h"
#include "text.h"

#include <gyre.h>

#include <time.h>

enum { NS_PER_MS = 1000000, NS_PER_S = 1000000000 };

uint64_t uv_hrtime(void) {
  return gyre_clock_ns();
}

int uv_clock_gettime(uv_clock_id clock_id, uv_timespec64_t *ts) {
  if (!ts)
    return UV_EFAULT;
  if (clock_id != UV_CLOCK_MONOTONIC && clock_id != UV_CLOCK_REALTIME)
    return UV_EINVAL;
  struct timespec now;
  if (clock_id == UV_CLOCK_REALTIME) {
    clock_gettime(CLOCK_REALTIME, &now);
  } else {
    uint64_t now_ns = gyre_clock_ns();
    now = (struct timespec){(time_t)(now_ns / NS_PER_S), (long)(now_ns % NS_PER_S)};
  }
  *ts = (uv_timespec64_t){now.tv_sec, (int32_t)now.tv_nsec};
  return 0;
}

int uv_gettimeofday(uv_timeval64_t *tv) {
  if (!tv)
    return UV_EINVAL;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  *tv = (uv_timeval64_t){now.tv_sec, (int32_t)(now.tv_nsec / 1000)};
  return 0;
}

/* Containers rewrite /proc/uptime, so it comes first. A chroot may have no /proc. */
int uv_uptime(double *uptime) {
  char text[128];
  text_read("/proc/uptime", text, sizeof text);
  const char *at = text;
  if (scan_decimal(&at, uptime))
    return 0;
  struct timespec now;
  clock_gettime(CLOCK_BOOTTIME, &now);
  *uptime = (double)now.tv_sec;
  return 0;
}

void uv_sleep(unsigned int msec) {
  gyre_sleep_ns((uint64_t)msec * NS_PER_MS);
}
