/* Events in Chrome's trace format, as JSON text. */
#include "observer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* No event has so many strings that they outgrow it at this length each. */
enum { STRING_MAX = 400 };

__attribute__((format(printf, 2, 3))) static void put(struct event *event, const char *format,
                                                      ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t room = sizeof event->text - event->length;
  size_t length = (size_t)vsnprintf(event->text + event->length, room, format, arguments);
  va_end(arguments);
  event->length += length < room ? length : room - 1;
}

static void put_string(struct event *event, const char *text) {
  char escaped[STRING_MAX + sizeof "\\u0000"];
  size_t used = 0;
  for (const unsigned char *at = (const unsigned char *)text; *at && used < STRING_MAX;) {
    size_t length = utf8_length(at);
    if (length == 0 || *at < ' ' || *at == '"' || *at == '\\') {
      used += (size_t)snprintf(escaped + used, sizeof escaped - used, "\\u%04x",
                               length ? *at : 0xfffdU);
      at++;
    } else {
      memcpy(escaped + used, at, length);
      used += length;
      at += length;
    }
  }
  put(event, "\"%.*s\"", (int)used, escaped);
}

static void start(struct event *event, unsigned track, char type, const char *name,
                  uint64_t time_ns) {
  event->length = 0;
  event->has_arguments = false;
  put(event, "{\"ph\":\"%c\",\"name\":", type);
  put_string(event, name);
  /* No %f here or below: the program's locale may have a decimal comma. */
  put(event, ",\"ts\":%" PRIu64 ".%03" PRIu64 ",\"pid\":%d,\"tid\":%u", time_ns / NS_PER_US,
      time_ns % NS_PER_US, trace_file_pid(), track);
}

static void put_name(unsigned track, const char *what, const char *name) {
  struct event event;
  start(&event, track, 'M', what, 0);
  event_add_text(&event, "name", name);
  event_write(&event);
}

void event_start(struct event *event, struct track *track, char type, const char *category,
                 const char *name, uint64_t time_ns) {
  unsigned file = trace_file_serial();
  if (track->file != file) {
    track->file = file;
    put_name(track->id, "process_name", program_invocation_short_name);
    put_name(track->id, "thread_name", track->name);
  }
  start(event, track->id, type, name, time_ns);
  if (category)
    put(event, ",\"cat\":\"%s\"", category);
}

void event_identify(struct event *event, const void *id) {
  put(event, ",\"id\":\"%p\"", id);
}

static void put_key(struct event *event, const char *key) {
  put(event, "%s\"%s\":", event->has_arguments ? "," : ",\"args\":{", key);
  event->has_arguments = true;
}

void event_add_text(struct event *event, const char *key, const char *text) {
  put_key(event, key);
  put_string(event, text);
}

void event_add_number(struct event *event, const char *key, int64_t number) {
  put_key(event, key);
  put(event, "%" PRId64, number);
}

void event_add_ms(struct event *event, const char *key, uint64_t time_ns) {
  put_key(event, key);
  put(event, "%" PRIu64 ".%03" PRIu64, time_ns / NS_PER_MS, time_ns % NS_PER_MS / NS_PER_US);
}

void event_add_timeout(struct event *event, int64_t timeout_ns, const char *reason) {
  if (timeout_ns > 0)
    event_add_ms(event, "timeout_ms", (uint64_t)timeout_ns);
  else
    event_add_number(event, "timeout_ms", timeout_ns);
  event_add_text(event, "reason", reason);
}

void event_write(struct event *event) {
  put(event, "%s", event->has_arguments ? "}}" : "}");
  trace_file_append(event->text, event->length);
}
