/* Hands libFuzzer's input to a target as a C string. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  assert(text);
  check_text(text, strlen(text));
  free(text);
  return 0;
}
