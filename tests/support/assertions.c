/* The messages of failed assertions. */
#include "assertions.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { DEPTH_MAX = 8, ERRNO_MAX = 133 };

struct text {
  char bytes[4096];
  size_t length;
};

void (*failure_handler)(const char *message);

/* Assertions nest, because one that runs the loop also runs those of the callbacks. */
static _Thread_local const struct assertion *evaluating[DEPTH_MAX], *last;
static _Thread_local int evaluating_count;

void assertion_begin(const struct assertion *assertion) {
  if (evaluating_count < DEPTH_MAX)
    evaluating[evaluating_count] = assertion;
  evaluating_count++;
}

/* It also ends those inside it that a longjmp has left. */
void assertion_end(int line) {
  while (evaluating_count > 0 && --evaluating_count < DEPTH_MAX &&
         (last = evaluating[evaluating_count])->line != line)
    continue;
}

__attribute__((format(printf, 2, 3))) static void add(struct text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text->bytes + text->length, sizeof text->bytes - text->length, format, arguments);
  va_end(arguments);
  text->length = strlen(text->bytes);
}

static const char *file_of(const struct assertion *assertion) {
  const char *within_project = strstr(assertion->file, "tests/");
  return within_project ? within_project : assertion->file;
}

static void add_place(struct text *text, const char *label, const struct assertion *assertion) {
  add(text, "%-11s%s (%s:%d)\n", label, assertion->claim ? assertion->claim : "a failure",
      file_of(assertion), assertion->line);
}

/* Innermost first. */
static void add_evaluating(struct text *text, int count) {
  for (int i = (count < DEPTH_MAX ? count : DEPTH_MAX) - 1; i >= 0; i--)
    add_place(text, "during:", evaluating[i]);
}

void print_position(void) {
  struct text text = {0};
  add_evaluating(&text, evaluating_count);
  if (last)
    add_place(&text, "after:", last);
  (void)!write(STDERR_FILENO, text.bytes, text.length);
}

static void report(const struct assertion *assertion, const struct text *found) {
  struct text text = {0};
  if (assertion->claim)
    add(&text, "assertion: %s\n", assertion->claim);
  add(&text, "but:       %.2000s\n", found->bytes);
  add(&text, "at:        %s:%d, in %s\n", file_of(assertion), assertion->line, assertion->function);
  add_evaluating(&text, evaluating_count - 1);
  evaluating_count = 0;
  if (failure_handler)
    failure_handler(text.bytes);
  text.bytes[text.length - 1] = '\0'; /* cmocka adds the newline */
  _assert_true(0, text.bytes, assertion->file, assertion->line);
}

/* strerrorname_np is missing from musl, and from glibc before 2.32. */
static const char *errno_name(intmax_t number) {
#define NAME(error) [error] = #error
  static const char *const names[ERRNO_MAX + 1] = {
      NAME(EPERM),        NAME(ENOENT),       NAME(ESRCH),        NAME(EINTR),
      NAME(EIO),          NAME(ENXIO),        NAME(E2BIG),        NAME(ENOEXEC),
      NAME(EBADF),        NAME(ECHILD),       NAME(EAGAIN),       NAME(ENOMEM),
      NAME(EACCES),       NAME(EFAULT),       NAME(EBUSY),        NAME(EEXIST),
      NAME(EXDEV),        NAME(ENODEV),       NAME(ENOTDIR),      NAME(EISDIR),
      NAME(EINVAL),       NAME(ENFILE),       NAME(EMFILE),       NAME(ENOTTY),
      NAME(ETXTBSY),      NAME(EFBIG),        NAME(ENOSPC),       NAME(ESPIPE),
      NAME(EROFS),        NAME(EPIPE),        NAME(ERANGE),       NAME(ENAMETOOLONG),
      NAME(ENOSYS),       NAME(ENOTEMPTY),    NAME(ELOOP),        NAME(ETIME),
      NAME(EOVERFLOW),    NAME(ENOTSOCK),     NAME(EDESTADDRREQ), NAME(EMSGSIZE),
      NAME(EOPNOTSUPP),   NAME(EAFNOSUPPORT), NAME(EADDRINUSE),   NAME(EADDRNOTAVAIL),
      NAME(ENETUNREACH),  NAME(ECONNABORTED), NAME(ECONNRESET),   NAME(ENOBUFS),
      NAME(EISCONN),      NAME(ENOTCONN),     NAME(ETIMEDOUT),    NAME(ECONNREFUSED),
      NAME(EHOSTUNREACH), NAME(EALREADY),     NAME(EINPROGRESS),  NAME(ECANCELED),
  };
  return names[number] ? names[number] : "errno";
}

/* `error` is errno as the operands left it. */
static void add_number(struct text *text, const char *operand, intmax_t value, int error) {
  add(text, "%jd", value);
  if (value == -1 && error > 0 && error <= ERRNO_MAX)
    add(text, " (-EPERM, or a failed syscall: errno is %s)", errno_name(error));
  else if (value < 0 && value >= -ERRNO_MAX)
    add(text, " (-%s: %s)", errno_name(-value), strerror((int)-value));
  else if (value > 0 && value <= ERRNO_MAX && strcmp(operand, "errno") == 0)
    add(text, " (%s: %s)", errno_name(value), strerror((int)value));
}

static bool is_literal(const char *operand) {
  return operand[0] == '"' || operand[strspn(operand, "-0123456789")] == '\0';
}

void check_true(const struct assertion *assertion, bool holds) {
  if (!holds)
    fail_because(assertion, "that is false");
}

void check_integers(const struct assertion *assertion, bool equal, intmax_t a, intmax_t b) {
  if ((a == b) == equal)
    return;
  const int error = errno;
  struct text found = {0};
  add(&found, "%s is ", assertion->operands[0]);
  add_number(&found, assertion->operands[0], a, error);
  if (!is_literal(assertion->operands[1]))
    add(&found, ", and %s is %jd", assertion->operands[1], b);
  report(assertion, &found);
}

void check_range(const struct assertion *assertion, uintmax_t value, uintmax_t least,
                 uintmax_t most) {
  if (value >= least && value <= most)
    return;
  const int error = errno;
  struct text found = {0};
  add(&found, "%s is ", assertion->operands[0]);
  add_number(&found, assertion->operands[0], (intmax_t)value, error);
  add(&found, ", which is not from %ju to %ju", least, most);
  report(assertion, &found);
}

void check_pointers(const struct assertion *assertion, bool equal, uintptr_t a, uintptr_t b) {
  if ((a == b) == equal)
    return;
  if (assertion->operands[1])
    fail_because(assertion, "they are %#" PRIxPTR " and %#" PRIxPTR, a, b);
  else
    fail_because(assertion, "it is %s", a ? "not NULL" : "NULL");
}

void check_strings(const struct assertion *assertion, bool equal, const char *a, const char *b) {
  if (a && b && (strcmp(a, b) == 0) == equal)
    return;
  struct text found = {0};
  add(&found, "%s is \"%.900s\"", assertion->operands[0], a ? a : "(NULL)");
  if (!is_literal(assertion->operands[1]))
    add(&found, ", and %s is \"%.900s\"", assertion->operands[1], b ? b : "(NULL)");
  report(assertion, &found);
}

void check_memory(const struct assertion *assertion, const void *a, const void *b, size_t size) {
  if (size == 0 || memcmp(a, b, size) == 0)
    return;
  const unsigned char *got = a, *wanted = b;
  size_t at = 0;
  while (got[at] == wanted[at])
    at++;
  fail_because(assertion, "of %zu bytes, the first to differ is at offset %zu: %u and not %u", size,
               at, got[at], wanted[at]);
}

void fail_because(const struct assertion *assertion, const char *format, ...) {
  struct text found = {0};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(found.bytes, sizeof found.bytes, format, arguments);
  va_end(arguments);
  report(assertion, &found);
}
