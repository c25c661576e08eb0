/* Any UTF-16 survives the trip through WTF-8, and any bytes are decoded within their bounds. */
#include "fuzz.h"

#include "newer.h"

/* The caller frees the result, which has no spare room. NULL if the text is malformed. */
static uint16_t *decode(const char *text, ssize_t *count) {
  *count = uv_wtf8_length_as_utf16(text);
  if (*count < 0)
    return NULL;
  uint16_t *units = malloc((size_t)*count * sizeof *units);
  assert(units);
  uv_wtf8_to_utf16(text, units, (size_t)*count);
  assert(units[*count - 1] == 0);
  return units;
}

static void check_cut(const uint16_t *units, ssize_t count, const char *whole, size_t room) {
  char *cut = malloc(room + 1);
  size_t needed = room;
  assert(cut);
  assert(uv_utf16_to_wtf8(units, count, &cut, &needed) == (room < strlen(whole) ? UV_ENOBUFS : 0));
  assert(needed == strlen(whole));
  assert(memcmp(cut, whole, room) == 0 && cut[room] == '\0');
  free(cut);
}

void check_text(const char *text, size_t length) {
  ssize_t count;
  free(decode(text, &count));

  /* A C string has no zero bytes, so flip some bits to reach the small code points too. */
  size_t total = length / 2;
  uint16_t *units = calloc(total + 1, sizeof *units);
  assert(units);
  memcpy(units, text, total * sizeof *units);
  for (size_t i = 0; i < total; i++)
    units[i] = units[i] == 0x0101 ? 1 : units[i] ^ 0x0101;
  char *bytes = NULL;
  size_t size;
  assert(uv_utf16_to_wtf8(units, -1, &bytes, &size) == 0);
  assert(size == strlen(bytes));
  check_cut(units, (ssize_t)total, bytes, size / 2);
  uint16_t *again = decode(bytes, &count);
  assert(again && (size_t)count == total + 1);
  assert(memcmp(units, again, (total + 1) * sizeof *units) == 0);
  free(again);
  free(bytes);
  free(units);
}
