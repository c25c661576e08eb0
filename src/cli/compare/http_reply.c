/* Reads replies to GET requests, in pieces of any size, and keeps nothing of their bodies. */
#include "http.h"

#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char VERSION[] = "HTTP/1.";

/* The server's bytes go to a terminal. */
static const char *printable_line(struct http_reply *reply) {
  for (size_t i = 0; i < reply->line_length; i++)
    if (!isprint((unsigned char)reply->line[i]))
      reply->line[i] = '?';
  return reply->line;
}

static char *broken(struct http_reply *reply, const char *cause) {
  return format_text("the server's reply has %s: \"%.80s\"", cause, printable_line(reply));
}

static char *read_status(struct http_reply *reply) {
  char minor[2], digits[5];
  if (sscanf(reply->line, "HTTP/1.%1[01]%*[ ]%4[0-9]", minor, digits) != 2 || strlen(digits) != 3 ||
      digits[0] == '0')
    return broken(reply, "no HTTP/1 status line");
  reply->status = (unsigned)strtoul(digits, NULL, 10);
  if (reply->status >= 400 || reply->status == 101)
    return format_text("the server answered \"%.80s\"", printable_line(reply));
  reply->closes = minor[0] == '0';
  reply->awaits = HTTP_HEADER;
  return NULL;
}

/* `ends` lists what may follow the number, beside the end of the text. */
static bool parse_size(const char *text, int base, const char *ends, uint64_t *size) {
  size_t digits = strspn(text, base == 16 ? "0123456789abcdefABCDEF" : "0123456789");
  errno = 0;
  *size = strtoull(text, NULL, base);
  return digits > 0 && errno == 0 && strchr(ends, text[digits + strspn(text + digits, " \t")]);
}

/* NULL if the line is another header. */
static const char *value_of(const char *line, const char *name) {
  size_t length = strlen(name);
  return strncasecmp(line, name, length) == 0 ? line + length + strspn(line + length, " \t") : NULL;
}

static char *read_header(struct http_reply *reply) {
  const char *value = value_of(reply->line, "Content-Length:");
  if (value) {
    uint64_t length = 0;
    if (!parse_size(value, 10, "", &length) || (reply->has_length && length != reply->bytes_left))
      return broken(reply, "a bad Content-Length");
    reply->has_length = true;
    reply->bytes_left = length;
  } else if ((value = value_of(reply->line, "Transfer-Encoding:"))) {
    reply->has_encoding = true;
    reply->is_chunked = strcasestr(value, "chunked");
  } else if ((value = value_of(reply->line, "Connection:"))) {
    reply->closes =
        strcasestr(value, "close") || (reply->closes && !strcasestr(value, "keep-alive"));
  } else if (!strchr(reply->line, ':') && !isblank((unsigned char)reply->line[0])) {
    return broken(reply, "a header without a colon");
  }
  return NULL;
}

static void begin_body(struct http_reply *reply) {
  if (reply->status < 200) /* the real reply follows */
    *reply = (struct http_reply){.has_begun = true};
  else if (reply->status == 204 || reply->status == 304)
    reply->awaits = HTTP_COMPLETE;
  else if (reply->is_chunked)
    reply->awaits = HTTP_CHUNK_SIZE;
  else if (reply->has_length && !reply->has_encoding)
    reply->awaits = reply->bytes_left ? HTTP_BODY : HTTP_COMPLETE;
  else
    reply->awaits = HTTP_BODY_UNTIL_CLOSE;
}

static char *read_line(struct http_reply *reply) {
  bool is_empty = reply->line_length == 0;
  switch (reply->awaits) {
  case HTTP_STATUS:
    return read_status(reply);
  case HTTP_HEADER:
    if (!is_empty)
      return read_header(reply);
    begin_body(reply);
    return NULL;
  case HTTP_CHUNK_SIZE:
    if (!parse_size(reply->line, 16, ";", &reply->bytes_left))
      return broken(reply, "a bad chunk size");
    reply->awaits = reply->bytes_left ? HTTP_CHUNK : HTTP_TRAILER;
    return NULL;
  case HTTP_CHUNK_END:
    reply->awaits = HTTP_CHUNK_SIZE;
    return is_empty ? NULL : broken(reply, "a chunk that is longer than its size");
  default:
    reply->awaits = is_empty ? HTTP_COMPLETE : HTTP_TRAILER;
    return NULL;
  }
}

/* These two take what they can from the `*size` bytes, and set `*size` to how many that was. */

static char *take_line(struct http_reply *reply, const char *bytes, size_t *size) {
  const char *end = memchr(bytes, '\n', *size);
  size_t length = end ? (size_t)(end - bytes) : *size;
  *size = length + (end != NULL);
  size_t room = sizeof reply->line - 1 - reply->line_length;
  length = length < room ? length : room;
  memcpy(reply->line + reply->line_length, bytes, length);
  reply->line_length += length;
  if (end && reply->line_length > 0 && reply->line[reply->line_length - 1] == '\r')
    reply->line_length--;
  reply->line[reply->line_length] = '\0';
  /* A server of another protocol may never send a line end. */
  bool is_foreign = reply->awaits == HTTP_STATUS && reply->line_length >= strlen(VERSION) &&
                    strncmp(reply->line, VERSION, strlen(VERSION)) != 0;
  if (!end && !is_foreign)
    return NULL;
  char *fault = read_line(reply);
  reply->line_length = 0;
  return fault;
}

static void take_body(struct http_reply *reply, size_t *size) {
  *size = *size < reply->bytes_left ? *size : reply->bytes_left;
  reply->bytes_left -= *size;
  if (reply->bytes_left == 0)
    reply->awaits = reply->awaits == HTTP_BODY ? HTTP_COMPLETE : HTTP_CHUNK_END;
}

char *http_read_reply(struct http_reply *reply, const char *bytes, size_t size) {
  char *fault = NULL;
  reply->has_begun = true;
  while (!fault && size > 0 && reply->awaits != HTTP_BODY_UNTIL_CLOSE) {
    size_t taken = size;
    if (reply->awaits == HTTP_COMPLETE)
      fault = format_text("the server sent bytes past the end of its reply");
    else if (reply->awaits == HTTP_BODY || reply->awaits == HTTP_CHUNK)
      take_body(reply, &taken);
    else
      fault = take_line(reply, bytes, &taken);
    bytes += taken;
    size -= taken;
  }
  return fault;
}
