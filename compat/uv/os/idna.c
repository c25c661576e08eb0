#include "idna.h"

#include "unicode.h"

/* Punycode's parameters, from section 5 of the RFC. */
enum { BASE = 36, T_MIN = 1, T_MAX = 26, SKEW = 38, DAMP = 700, FIRST_BIAS = 72, FIRST_N = 0x80 };

struct output {
  char *text;
  size_t length; /* goes on counting past the end of `text` */
};

/* Every code point gives at least one letter, so a longer label could not fit. That also keeps
 * Punycode's sums far below 32 bits. */
struct label {
  int32_t points[HOST_NAME_SIZE];
  int count;
};

static void put(struct output *out, int letter) {
  if (out->length < HOST_NAME_SIZE)
    out->text[out->length] = (char)letter;
  out->length++;
}

static void put_number(struct output *out, int32_t number, int bias) {
  static const char digits[] = "abcdefghijklmnopqrstuvwxyz0123456789";
  for (int k = BASE;; k += BASE) {
    int threshold = k - bias;
    if (threshold < T_MIN)
      threshold = T_MIN;
    if (threshold > T_MAX)
      threshold = T_MAX;
    if (number < threshold)
      break;
    put(out, digits[threshold + (number - threshold) % (BASE - threshold)]);
    number = (number - threshold) / (BASE - threshold);
  }
  put(out, digits[number]);
}

static int adapt_bias(int32_t delta, int points, bool first) {
  delta /= first ? DAMP : 2;
  delta += delta / points;
  int k = 0;
  for (; delta > (BASE - T_MIN) * T_MAX / 2; k += BASE)
    delta /= BASE - T_MIN;
  return k + (BASE - T_MIN + 1) * delta / (delta + SKEW);
}

static int32_t least_from(const struct label *label, int32_t floor) {
  int32_t least = INT32_MAX;
  for (int i = 0; i < label->count; i++)
    if (label->points[i] >= floor && label->points[i] < least)
      least = label->points[i];
  return least;
}

/* Says where to insert each of the other code points among the `plain` ASCII ones. */
static void put_insertions(struct output *out, const struct label *label, int plain) {
  int32_t delta = 0;
  int bias = FIRST_BIAS;
  int done = plain;
  for (int32_t point = FIRST_N; done < label->count; point++, delta++) {
    int32_t next = least_from(label, point);
    delta += (next - point) * (done + 1);
    point = next;
    for (int i = 0; i < label->count; i++) {
      delta += label->points[i] < point;
      if (label->points[i] != point)
        continue;
      put_number(out, delta, bias);
      bias = adapt_bias(delta, done + 1, done == plain);
      delta = 0;
      done++;
    }
  }
}

static void put_label(struct output *out, const struct label *label) {
  bool encodes = least_from(label, FIRST_N) != INT32_MAX;
  for (const char *prefix = encodes ? "xn--" : ""; *prefix; prefix++)
    put(out, *prefix);
  int plain = 0;
  for (int i = 0; i < label->count; i++)
    if (label->points[i] < FIRST_N) {
      put(out, label->points[i]);
      plain++;
    }
  if (encodes && plain > 0)
    put(out, '-');
  put_insertions(out, label, plain);
}

/* The full stop, and its ideographic, full-width and half-width forms. */
static bool is_dot(int32_t point) {
  return point == '.' || point == 0x3002 || point == 0xFF0E || point == 0xFF61;
}

static int32_t decode_strictly(const char **text) {
  const char *start = *text;
  int32_t point = utf8_decode(text);
  return is_surrogate(point) || utf8_size(point) != (size_t)(*text - start) ? -1 : point;
}

bool idna_to_ascii(const char *name, char ascii[HOST_NAME_SIZE]) {
  struct output out = {.length = 0};
  struct label label = {.count = 0};
  out.text = ascii;
  while (out.length < HOST_NAME_SIZE && label.count < HOST_NAME_SIZE) {
    int32_t point = decode_strictly(&name);
    if (point < 0)
      return false;
    if (point != 0 && !is_dot(point)) {
      label.points[label.count++] = point;
      continue;
    }
    put_label(&out, &label);
    label.count = 0;
    put(&out, point ? '.' : '\0');
    if (point == 0)
      return out.length > 1 && out.length <= HOST_NAME_SIZE;
  }
  return false;
}
