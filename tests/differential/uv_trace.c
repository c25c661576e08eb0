/* A program's trace. Forked children add to it, and a crash or a hang still prints it. */
#include "uv_program.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>

static struct {
  size_t used;
  char text[4 << 20];
} * shared;

/* A zero byte ends each program's trace. */
void trace_flush(void) {
  shared->text[shared->used++] = '\0';
  for (size_t done = 0; done < shared->used;) {
    ssize_t count = write(STDOUT_FILENO, shared->text + done, shared->used - done);
    if (count < 0)
      _exit(1);
    done += (size_t)count;
  }
  shared->used = 0;
}

static void die(const char *cause) {
  size_t length = strlen(cause);
  memcpy(shared->text + shared->used, cause, length);
  shared->used += length;
  trace_flush();
  _exit(1);
}

static void on_fatal_signal(int number) {
  die(number == SIGALRM ? "FATAL: it hangs\n" : "FATAL: it crashed\n");
}

void trace_open(void) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED)
    abort();
  signal(SIGALRM, on_fatal_signal);
  signal(SIGABRT, on_fatal_signal);
  signal(SIGSEGV, on_fatal_signal);
  signal(SIGPIPE, SIG_IGN);
}

void trace(const char *format, ...) {
  enum { LINE_MAX_BYTES = 512 };
  if (shared->used > sizeof shared->text - 2 * (size_t)LINE_MAX_BYTES)
    die("FATAL: it never ends\n");
  va_list arguments;
  va_start(arguments, format);
  shared->used += (size_t)vsnprintf(shared->text + shared->used, LINE_MAX_BYTES, format, arguments);
  va_end(arguments);
  shared->text[shared->used++] = '\n';
}

long traced(const char *call, long result) {
  trace("    %s = %ld", call, result);
  return result;
}

int needed(const char *call, int result) {
  if (result < 0) {
    trace("%s: %d, %s", call, result, strerror(errno));
    die("FATAL: a call that the program needs failed\n");
  }
  return result;
}
