/* Single code points, to and from UTF-8. */
#ifndef GYRE_UV_UNICODE_H
#define GYRE_UV_UNICODE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { UTF8_MAX = 4, CODE_POINT_MAX = 0x10FFFF };

static inline bool is_surrogate(int32_t point) {
  return point >= 0xD800 && point <= 0xDFFF;
}

static inline size_t utf8_size(int32_t point) {
  return 1U + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
}

/* Writes utf8_size(point) bytes. */
static inline void utf8_encode(int32_t point, char *bytes) {
  static const unsigned char leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
  size_t size = utf8_size(point);
  for (size_t i = size - 1; i > 0; i--, point >>= 6)
    bytes[i] = (char)(0x80 | (point & 0x3F));
  bytes[0] = (char)(leads[size] | point);
}

/* Reads one code point of a NUL-terminated string and moves *text past it, or returns -1.
 * Surrogates pass, as do three or four bytes spent on a point that needs fewer. */
static inline int32_t utf8_decode(const char **text) {
  const unsigned char *bytes = (const unsigned char *)*text;
  int32_t point = bytes[0];
  int size = 1;
  if (point >= 0x80) {
    if (point < 0xC2 || point > 0xF4)
      return -1;
    size = 2 + (point >= 0xE0) + (point >= 0xF0);
    point &= 0x7F >> size;
  }
  for (int i = 1; i < size; i++) {
    if ((bytes[i] & 0xC0) != 0x80)
      return -1;
    point = point << 6 | (bytes[i] & 0x3F);
  }
  *text += size;
  return point <= CODE_POINT_MAX ? point : -1;
}

#endif
