/* Redis's protocol, RESP. A request is an array of strings, or a line of words. */
#include "kv.h"

#include <ctype.h>

#define TOO_LARGE "-ERR Protocol error: request is larger than 1048576 bytes"
#define TOO_MANY "-ERR Protocol error: request has more than 1024 words"

struct parser {
  const char *start, *at, *end;
  struct request *request;
};

static bool refuse(struct parser *p, const char *error) {
  p->request->error = error;
  return false;
}

/* Reads a line such as "$5". Each of these is false if it needs more bytes, or refuses. */
static bool parse_number(struct parser *p, char type, size_t *number) {
  if (p->at < p->end && *p->at++ != type)
    return refuse(p, "-ERR Protocol error: expected '$'");
  const char *digits = p->at;
  for (*number = 0; p->at < p->end && isdigit((unsigned char)*p->at); p->at++)
    if ((*number = *number * 10 + (size_t)(*p->at - '0')) > REQUEST_BYTES_MAX)
      return refuse(p, type == '*' ? TOO_MANY : TOO_LARGE);
  if (p->end - p->at < 2)
    return false;
  if (p->at == digits || memcmp(p->at, "\r\n", 2) != 0)
    return refuse(p, "-ERR Protocol error: invalid length");
  p->at += 2;
  return true;
}

static bool parse_array(struct parser *p) {
  size_t count, length;
  if (!parse_number(p, '*', &count))
    return false;
  if (count > REQUEST_WORDS_MAX)
    return refuse(p, TOO_MANY);
  while (p->request->count < count) {
    if (!parse_number(p, '$', &length))
      return false;
    if ((size_t)(p->at - p->start) + length + 2 > REQUEST_BYTES_MAX)
      return refuse(p, TOO_LARGE); /* without waiting for the bytes */
    if ((size_t)(p->end - p->at) < length + 2)
      return false;
    if (memcmp(p->at + length, "\r\n", 2) != 0)
      return refuse(p, "-ERR Protocol error: a string is longer than its length");
    p->request->words[p->request->count++] = (struct slice){p->at, length};
    p->at += length + 2;
  }
  return true;
}

static bool parse_word(struct parser *p, const char *newline, struct slice *word) {
  const char *first = p->at;
  if (*first != '"' && *first != '\'') {
    while (!isspace((unsigned char)*p->at))
      p->at++;
    *word = (struct slice){first, (size_t)(p->at - first)};
    return true;
  }
  const char *last = memchr(first + 1, *first, (size_t)(newline - first));
  if (memchr(first, '\\', (size_t)((last ? last : newline) - first)))
    return refuse(p, "-ERR Protocol error: escapes in quotes are not supported");
  if (!last || !isspace((unsigned char)last[1]))
    return refuse(p, "-ERR Protocol error: unbalanced quotes in request");
  *word = (struct slice){first + 1, (size_t)(last - first - 1)};
  p->at = last + 1;
  return true;
}

static bool parse_line(struct parser *p) {
  const char *newline = memchr(p->at, '\n', (size_t)(p->end - p->at));
  if (!newline)
    return false;
  for (; p->at <= newline; p->at++) {
    if (isspace((unsigned char)*p->at))
      continue;
    if (p->request->count == REQUEST_WORDS_MAX)
      return refuse(p, TOO_MANY);
    if (!parse_word(p, newline, &p->request->words[p->request->count++]))
      return false;
  }
  return true;
}

size_t parse_request(struct slice input, struct request *request) {
  request->error = NULL;
  request->count = 0;
  if (input.length == 0)
    return 0;
  size_t length = input.length < REQUEST_BYTES_MAX ? input.length : REQUEST_BYTES_MAX;
  struct parser p = {input.bytes, input.bytes, input.bytes + length, request};
  if (*p.at == '*' ? parse_array(&p) : parse_line(&p))
    return (size_t)(p.at - p.start);
  if (!request->error && length == REQUEST_BYTES_MAX)
    request->error = TOO_LARGE;
  return 0;
}

void reply_line(struct buffer *replies, const char *line) {
  buffer_append(replies, line, strlen(line));
  buffer_append(replies, "\r\n", 2);
}

void reply_number(struct buffer *replies, char type, size_t number) {
  char line[24] = "", *first = line + sizeof line - 1;
  do
    *--first = (char)('0' + number % 10);
  while (number /= 10);
  *--first = type;
  reply_line(replies, first);
}

void reply_string(struct buffer *replies, struct slice string) {
  reply_number(replies, '$', string.length);
  buffer_append(replies, string.bytes, string.length);
  buffer_append(replies, "\r\n", 2);
}
