/* The commands. Each returns whether it changed the store. */
#include "kv.h"

#include <ctype.h>
#include <strings.h>

static bool get(const struct request *request, struct buffer *replies) {
  struct slice value = store_get(request->words[1]);
  if (value.bytes)
    reply_string(replies, value);
  else
    reply_line(replies, "$-1");
  return false;
}

static bool set(const struct request *request, struct buffer *replies) {
  store_set(request->words[1], request->words[2]);
  reply_line(replies, "+OK");
  return true;
}

static bool del(const struct request *request, struct buffer *replies) {
  size_t deleted = 0;
  for (size_t i = 1; i < request->count; i++)
    deleted += store_delete(request->words[i]);
  reply_number(replies, ':', deleted);
  return deleted > 0;
}

static bool ping(const struct request *request, struct buffer *replies) {
  if (request->count == 2)
    reply_string(replies, request->words[1]);
  else
    reply_line(replies, "+PONG");
  return false;
}

static const struct command {
  const char *name;
  size_t words_min, words_max;
  bool (*run)(const struct request *request, struct buffer *replies);
} commands[] = {
    {"get", 2, 2, get},
    {"set", 3, 3, set},
    {"del", 2, REQUEST_WORDS_MAX, del},
    {"ping", 1, 2, ping},
    {"echo", 2, 2, ping}, /* redis-cli --pipe ends with one */
    {NULL},
};

/* The name is the client's, so it must not break the line. */
static bool reply_error(struct buffer *replies, const char *before, struct slice name,
                        const char *after) {
  buffer_append(replies, before, strlen(before));
  for (size_t i = 0; i < name.length && i < 128; i++)
    buffer_append(replies, isprint((unsigned char)name.bytes[i]) ? &name.bytes[i] : "?", 1);
  reply_line(replies, after);
  return false;
}

bool execute(const struct request *request, struct buffer *replies) {
  if (request->count == 0)
    return false;
  struct slice name = request->words[0];
  for (const struct command *command = commands; command->name; command++) {
    if (strlen(command->name) != name.length ||
        strncasecmp(command->name, name.bytes, name.length) != 0)
      continue;
    if (request->count >= command->words_min && request->count <= command->words_max)
      return command->run(request, replies);
    name.bytes = command->name;
    return reply_error(replies, "-ERR wrong number of arguments for '", name, "' command");
  }
  return reply_error(replies, "-ERR unknown command '", name, "'");
}
