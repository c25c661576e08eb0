/* The names and messages of error codes. */
#include "newer.h"

#include <stdatomic.h>
#include <stdlib.h>

struct error {
  int code;
  const char *name, *message;
};

#define ERROR_ROW(name, message) {UV_##name, #name, message},
static const struct error errors[] = {
    UV_ERRNO_MAP(ERROR_ROW)
    /* An older <uv.h> lacks these. */
    {UV_ENODATA, "ENODATA", "no data available"},
    {UV_EUNATCH, "EUNATCH", "protocol driver not attached"},
    {UV_ENOEXEC, "ENOEXEC", "exec format error"},
};

static const struct error *find_error(int code) {
  for (size_t i = 0; i < sizeof errors / sizeof errors[0]; i++)
    if (errors[i].code == code)
      return &errors[i];
  return NULL;
}

static char *describe(int code, const char *known, char *buffer, size_t size) {
  if (known)
    snprintf(buffer, size, "%s", known);
  else
    snprintf(buffer, size, "Unknown system error %d", code);
  return buffer;
}

/* Callers may keep the text for good and never free it, so each code's is made once and kept. */
static const char *describe_unknown(int code) {
  static struct unknown {
    struct unknown *next;
    int code;
    char text[36];
  } * _Atomic seen;
  for (struct unknown *entry = seen; entry; entry = entry->next)
    if (entry->code == code)
      return entry->text;
  struct unknown *entry = malloc(sizeof *entry);
  if (!entry)
    return "Unknown system error";
  entry->code = code;
  describe(code, NULL, entry->text, sizeof entry->text);
  entry->next = seen;
  while (!atomic_compare_exchange_weak(&seen, &entry->next, entry))
    continue;
  return entry->text;
}

const char *uv_err_name(int err) {
  const struct error *error = find_error(err);
  return error ? error->name : describe_unknown(err);
}

const char *uv_strerror(int err) {
  const struct error *error = find_error(err);
  return error ? error->message : describe_unknown(err);
}

char *uv_err_name_r(int err, char *buf, size_t buflen) {
  const struct error *error = find_error(err);
  return describe(err, error ? error->name : NULL, buf, buflen);
}

char *uv_strerror_r(int err, char *buf, size_t buflen) {
  const struct error *error = find_error(err);
  return describe(err, error ? error->message : NULL, buf, buflen);
}

int uv_translate_sys_error(int sys_errno) {
  return sys_errno > 0 ? -sys_errno : sys_errno;
}
