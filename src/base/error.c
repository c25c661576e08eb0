/* The text of the last error, and the version that such texts name. */
#include "base/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[ERROR_TEXT_SIZE];

const char *gyre_version(void) {
  return GYRE_VERSION;
}

const char *gyre_last_error(void) {
  return last_error;
}

int fail_with(int error, const char *format, ...) {
  char text[ERROR_TEXT_SIZE]; /* an argument may be the last error itself */
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(last_error, text, sizeof text);
  return error;
}
