/* The parsers of /proc and cgroup files stay inside their text, and read numbers as libc does. */
#include "fuzz.h"

#include "os/scan.h"

#include <math.h>

static void check_span(struct span span, const char *text, size_t length) {
  assert(span.start >= text && span.start + span.length <= text + length);
  assert(!memchr(span.start, '\n', span.length));
}

static void check_numbers(const char *text) {
  const char *at = text;
  uint64_t number;
  if (scan_number(&at, &number)) {
    char *end;
    assert(number == strtoull(text, &end, 10) && at == end);
  }
  at = text;
  double decimal;
  if (scan_decimal(&at, &decimal)) {
    char *digits = strndup(text, (size_t)(at - text));
    assert(digits && fabs(decimal - strtod(digits, NULL)) <= 1e-8 * (1 + decimal));
    free(digits);
  }
  for (at = text; scan_limit(&at, &number); text = at)
    assert(at > text);
}

void check_text(const char *text, size_t length) {
  check_numbers(text);
  assert(scan_meminfo(text, "MemTotal") % 1024 == 0);
  struct span span;
  if (scan_cgroup(text, "cpu", &span)) {
    check_span(span, text, length);
    assert(span.start[0] == '/');
  }
  struct cpu_ticks cpu;
  const char *models = text;
  for (const char *at = text; scan_cpu_ticks(&at, &cpu);)
    if (scan_cpu_model(&models, cpu.id, &span))
      check_span(span, text, length);
}
