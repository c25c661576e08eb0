#include "scan.h"

#include <string.h>

static const char *skip_blanks(const char *text) {
  return text + strspn(text, " \t");
}

static const char *next_line(const char *text) {
  text = strchrnul(text, '\n');
  return *text ? text + 1 : text;
}

static struct span rest_of_line(const char *text) {
  return (struct span){text, strcspn(text, "\n")};
}

static bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

static bool scan_word(const char **text, const char *word) {
  const char *start = skip_blanks(*text);
  size_t length = strlen(word);
  if (strncmp(start, word, length) != 0)
    return false;
  *text = start + length;
  return true;
}

/* The value of the line "name : value", or NULL for any other line. */
static const char *field_value(const char *line, const char *name) {
  return scan_word(&line, name) && scan_word(&line, ":") ? skip_blanks(line) : NULL;
}

bool scan_number(const char **text, uint64_t *value) {
  const char *at = skip_blanks(*text);
  if (!is_digit(*at))
    return false;
  uint64_t number = 0;
  for (; is_digit(*at); at++)
    if (__builtin_mul_overflow(number, 10, &number) ||
        __builtin_add_overflow(number, *at - '0', &number))
      return false;
  *value = number;
  *text = at;
  return true;
}

bool scan_decimal(const char **text, double *value) {
  uint64_t whole;
  if (!scan_number(text, &whole))
    return false;
  /* One division at the end rounds as strtod does. */
  double digits = (double)whole;
  double scale = 1;
  if (**text == '.')
    for (++*text; is_digit(**text); ++*text)
      if (scale < 1e9) {
        digits = digits * 10 + (**text - '0');
        scale *= 10;
      }
  *value = digits / scale;
  return true;
}

bool scan_limit(const char **text, uint64_t *value) {
  if (!scan_word(text, "max"))
    return scan_number(text, value);
  *value = UINT64_MAX;
  return true;
}

uint64_t scan_meminfo(const char *text, const char *name) {
  for (; *text; text = next_line(text)) {
    const char *value = field_value(text, name);
    uint64_t kib;
    if (value && scan_number(&value, &kib) && kib <= UINT64_MAX / 1024)
      return kib * 1024;
  }
  return 0;
}

bool scan_cpu_ticks(const char **text, struct cpu_ticks *cpu) {
  while (**text) {
    const char *at = *text;
    *text = next_line(at);
    /* The line with no number after "cpu" is the total. */
    if (scan_word(&at, "cpu") && is_digit(*at) && scan_number(&at, &cpu->id) &&
        scan_number(&at, &cpu->user) && scan_number(&at, &cpu->nice) &&
        scan_number(&at, &cpu->system) && scan_number(&at, &cpu->idle) &&
        scan_number(&at, &cpu->iowait) && scan_number(&at, &cpu->irq))
      return true;
  }
  return false;
}

bool scan_cpu_model(const char **text, uint64_t id, struct span *model) {
  bool inside = false;
  for (; **text; *text = next_line(*text)) {
    const char *value = field_value(*text, "processor");
    uint64_t number;
    if (value && scan_number(&value, &number)) {
      if (number > id)
        return false;
      inside = number == id;
    } else if (inside && (value = field_value(*text, "model name"))) {
      *model = rest_of_line(value);
      return true;
    }
  }
  return false;
}

/* `list` is "name,name,name:". */
static bool lists(const char *list, const char *name) {
  for (;; list++) {
    size_t length = strcspn(list, ",:");
    if (length == strlen(name) && memcmp(list, name, length) == 0)
      return true;
    list += length;
    if (*list != ',')
      return false;
  }
}

/* Lines are "id:controllers:path". Version 2 lists none, and has those that version 1 does not. */
int scan_cgroup(const char *text, const char *controller, struct span *path) {
  int version = 0;
  for (; *text; text = next_line(text)) {
    const char *list = text;
    uint64_t id;
    if (!scan_number(&list, &id) || !scan_word(&list, ":"))
      continue;
    const char *end = list + strcspn(list, ":\n");
    if (end[0] != ':' || end[1] != '/' || (end != list && !lists(list, controller)))
      continue;
    *path = rest_of_line(end + 1);
    if (end != list)
      return 1;
    version = 2;
  }
  return version;
}
