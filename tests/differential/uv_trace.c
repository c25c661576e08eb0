/* A program's trace. Forked children add to it, and a crash or a hang still prints it. */
#include "uv_program.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>

enum { FLUSH_BYTES = 256 << 10, LINE_MAX_BYTES = 512 };

static struct {
  size_t used;
  char text[4 << 20];
} * shared;

void trace_flush(void) {
  for (size_t done = 0; done < shared->used;) {
    ssize_t count = write(STDOUT_FILENO, shared->text + done, shared->used - done);
    if (count < 0)
      _exit(1);
    done += (size_t)count;
  }
  shared->used = 0;
}

/* A zero byte ends each program's trace. */
void trace_end_program(void) {
  shared->text[shared->used++] = '\0';
  if (shared->used > FLUSH_BYTES)
    trace_flush();
}

void die(const char *cause) {
  size_t length = strlen(cause) + 1;
  memcpy(shared->text + shared->used, cause, length);
  shared->used += length;
  trace_flush();
  _exit(1);
}

static void on_fatal_signal(int number) {
  die(number == SIGALRM ? "it hangs: FATAL\n" : "it crashed: FATAL\n");
}

void trace_open(void) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED)
    abort();
  signal(SIGALRM, on_fatal_signal);
  signal(SIGABRT, on_fatal_signal);
  signal(SIGSEGV, on_fatal_signal);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
}

static char *begin_line(void) {
  if (shared->used > sizeof shared->text - 2 * (size_t)LINE_MAX_BYTES)
    die("it never ends: FATAL\n");
  return shared->text + shared->used;
}

static void end_line(char *end) {
  *end = '\n';
  shared->used = (size_t)(end + 1 - shared->text);
}

void trace(const char *format, ...) {
  char *line = begin_line();
  va_list arguments;
  va_start(arguments, format);
  end_line(line + vsnprintf(line, LINE_MAX_BYTES, format, arguments));
  va_end(arguments);
}

/* Most lines are of this kind, and most results have one digit. */
long traced(const char *call, long result) {
  char *end = stpcpy(stpcpy(stpcpy(begin_line(), "    "), call), " = ");
  if (result >= 0 && result <= 9)
    *end++ = (char)('0' + result);
  else
    end += sprintf(end, "%ld", result);
  end_line(end);
  return result;
}

int needed(const char *call, int result) {
  if (result < 0) {
    trace("%s: %d, %s", call, result, strerror(errno));
    die("a call that the program needs failed: FATAL\n");
  }
  restore_fd_limit();
  return result;
}
