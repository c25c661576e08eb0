/* Reads the value of --http, and finds the server's address. No name is ever looked up. */
#include "http.h"

#include "cli.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_loopback(const struct endpoint *endpoint) {
  return endpoint->family == AF_INET ? ntohl(endpoint->v4.s_addr) >> 24 == IN_LOOPBACKNET
                                     : IN6_IS_ADDR_LOOPBACK(&endpoint->v6);
}

static bool is_wildcard(const struct endpoint *endpoint) {
  return IN6_IS_ADDR_UNSPECIFIED(&endpoint->v6);
}

static bool parse_host(const char *host, struct endpoint *endpoint) {
  if (strcasecmp(host, "localhost") == 0)
    return true;
  char inner[INET6_ADDRSTRLEN];
  int length = 0;
  bool is_v6 = sscanf(host, "[%45[^]]]%n", inner, &length) == 1 && length > 0;
  endpoint->family = is_v6 ? AF_INET6 : AF_INET;
  return inet_pton(endpoint->family, is_v6 ? inner : host, &endpoint->v6) == 1 &&
         is_loopback(endpoint);
}

static char *parse_authority(const char *text, size_t length, struct http_target *target) {
  size_t host_length = text[0] == '[' ? strcspn(text, "]") + 1 : strcspn(text, ":");
  host_length = host_length < length ? host_length : length;
  if (host_length > 0) {
    target->host = format_text("%.*s", (int)host_length, text);
    if (!parse_host(target->host, &target->wanted))
      return format_text("its host must be localhost, 127.x.x.x or [::1], as only loopback is "
                         "loaded; a path alone starts with /");
  }
  if (host_length == length)
    return NULL;
  const char *digits = text + host_length + 1;
  unsigned long port = strtoul(digits, NULL, 10);
  if (digits[-1] != ':' || digits + strspn(digits, "0123456789") != text + length || port < 1 ||
      port > UINT16_MAX)
    return format_text("its port must be a number from 1 to 65535");
  target->wanted.port = (unsigned)port;
  return NULL;
}

/* As a browser does, so that no byte of it can end the request line. */
static char *encode_path(const char *text) {
  size_t length = strcspn(text, "#");
  char *path = format_text("/%*s", (int)(3 * length), "");
  char *end = path + (text[0] != '/');
  for (size_t i = 0; i < length; i++) {
    unsigned char byte = (unsigned char)text[i];
    end += sprintf(end, byte > ' ' && byte < 0x7f ? "%c" : "%%%02X", byte);
  }
  *end = '\0';
  return path;
}

static char *parse_url(const char *text, struct http_target *target) {
  if (!text[0])
    return format_text("it must be a URL, or a path such as /");
  if (strncasecmp(text, "http://", strlen("http://")) == 0)
    text += strlen("http://");
  else if (strncmp(text + strcspn(text, ":/"), "://", strlen("://")) == 0)
    return format_text("only http:// is supported; --load can run another client");
  size_t length = strcspn(text, "/?#");
  target->path = encode_path(text + length);
  return parse_authority(text, length, target);
}

char *http_parse_target(const char *text, struct http_target *target) {
  char *trimmed = format_text("%s", text + strspn(text, " \t"));
  for (size_t length = strlen(trimmed); length > 0 && isspace((unsigned char)trimmed[length - 1]);)
    trimmed[--length] = '\0';
  char *fault = parse_url(trimmed, target);
  free(trimmed);
  return fault;
}

void http_free_target(struct http_target *target) {
  free(target->host);
  free(target->path);
}

/* A container may have IPv6 sockets, but no ::1. */
static bool has_ipv6_loopback(void) {
  struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0)
    return false;
  bool is_bound = bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
  close(fd);
  return is_bound;
}

/* Whether the listener takes connections to an address that is wanted, and to which. */
static bool reach(const struct endpoint *wanted, const struct endpoint *listener,
                  struct endpoint *address) {
  if (wanted->family) {
    *address = *wanted;
    address->port = listener->port;
    if (is_wildcard(listener))
      return listener->family == AF_INET6 || wanted->family == AF_INET;
    return listener->family == wanted->family && IN6_ARE_ADDR_EQUAL(&listener->v6, &wanted->v6);
  }
  *address = *listener;
  if (is_wildcard(listener) && listener->family == AF_INET6 && has_ipv6_loopback()) {
    address->v6 = in6addr_loopback;
  } else if (is_wildcard(listener)) {
    address->family = AF_INET;
    address->v4.s_addr = htonl(INADDR_LOOPBACK);
  }
  return is_loopback(address);
}

static char *format_host(const struct endpoint *endpoint) {
  char text[INET6_ADDRSTRLEN] = "";
  inet_ntop(endpoint->family, &endpoint->v6, text, sizeof text);
  return endpoint->family == AF_INET6 ? format_text("[%s]", text) : format_text("%s", text);
}

char *http_choose_endpoint(const struct http_target *target, const struct listeners *listeners,
                           struct endpoint *chosen) {
  *chosen = (struct endpoint){0};
  for (size_t i = 0; i < listeners->count; i++) {
    struct endpoint address;
    if (!reach(&target->wanted, &listeners->tcp[i], &address))
      continue;
    if (chosen->port && chosen->port != address.port)
      return format_text("the server listens on ports %u and %u: choose one with --port",
                         chosen->port, address.port);
    if (!chosen->port)
      *chosen = address;
  }
  if (chosen->port)
    return NULL;
  char *host = format_host(&listeners->tcp[0]);
  char *fault = format_text("the server listens on %s, and not on %s", host,
                            target->host ? target->host : "a loopback address");
  free(host);
  return fault;
}

char *http_format_request(const struct http_target *target, const struct endpoint *endpoint) {
  return format_text("GET %s HTTP/1.1\r\nHost: %s:%u\r\n\r\n", target->path,
                     target->host ? target->host : "localhost", endpoint->port);
}
