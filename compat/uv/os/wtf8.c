/* UTF-16 to and from WTF-8, which is UTF-8 that may hold unpaired surrogates. */
#include "alloc.h"
#include "newer.h"
#include "unicode.h"

#include <string.h>

enum { HIGH = 0xD800, LOW = 0xDC00, HALF_BITS = 10, HALF_MASK = 0x3FF, FIRST_PAIR = 0x10000 };

static size_t count_units(const uint16_t *units, ssize_t length) {
  if (length >= 0)
    return (size_t)length;
  size_t count = 0;
  while (units[count])
    count++;
  return count;
}

/* Writes the first `room` bytes of the result, and returns how many it has in all. */
static size_t to_wtf8(const uint16_t *units, ssize_t length, char *out, size_t room) {
  size_t count = count_units(units, length);
  size_t used = 0;
  for (size_t i = 0; i < count; i++) {
    int32_t point = units[i];
    if ((point & ~HALF_MASK) == HIGH && i + 1 < count && (units[i + 1] & ~HALF_MASK) == LOW)
      point = FIRST_PAIR + ((point & HALF_MASK) << HALF_BITS | (units[++i] & HALF_MASK));
    size_t size = utf8_size(point);
    if (used < room) {
      char bytes[UTF8_MAX];
      utf8_encode(point, bytes);
      memcpy(out + used, bytes, size < room - used ? size : room - used);
    }
    used += size;
  }
  return used;
}

size_t uv_utf16_length_as_wtf8(const uint16_t *utf16, ssize_t utf16_len) {
  return to_wtf8(utf16, utf16_len, NULL, 0);
}

int uv_utf16_to_wtf8(const uint16_t *utf16, ssize_t utf16_len, char **wtf8_ptr,
                     size_t *wtf8_len_ptr) {
  size_t length = uv_utf16_length_as_wtf8(utf16, utf16_len);
  size_t room = wtf8_ptr && *wtf8_ptr && *wtf8_len_ptr < length ? *wtf8_len_ptr : length;
  if (wtf8_len_ptr)
    *wtf8_len_ptr = length;
  if (!wtf8_ptr)
    return 0;
  if (!*wtf8_ptr)
    *wtf8_ptr = mem_alloc(length + 1);
  if (!*wtf8_ptr)
    return UV_ENOMEM;
  to_wtf8(utf16, utf16_len, *wtf8_ptr, room);
  (*wtf8_ptr)[room] = '\0';
  return room < length ? UV_ENOBUFS : 0;
}

/* Writes the first `room` units of the result, and returns how many it has with its NUL, or -1. */
static ssize_t to_utf16(const char *text, uint16_t *out, size_t room) {
  size_t used = 0;
  for (bool more = true; more;) {
    more = *text != '\0'; /* the byte, as an overlong form of NUL does not end the text */
    int32_t point = utf8_decode(&text);
    if (point < 0)
      return -1;
    int32_t units[2] = {point};
    if (point >= FIRST_PAIR) {
      units[0] = HIGH | (point - FIRST_PAIR) >> HALF_BITS;
      units[1] = LOW | (point & HALF_MASK);
    }
    for (int i = 0; i <= (point >= FIRST_PAIR); i++, used++)
      if (used < room)
        out[used] = (uint16_t)units[i];
  }
  return (ssize_t)used;
}

ssize_t uv_wtf8_length_as_utf16(const char *wtf8) {
  return to_utf16(wtf8, NULL, 0);
}

void uv_wtf8_to_utf16(const char *wtf8, uint16_t *utf16, size_t utf16_len) {
  to_utf16(wtf8, utf16, utf16_len);
}
