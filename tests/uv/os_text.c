/* Conversions to and from text: errors, IP addresses and WTF-8. */
#include "libuv.h"

#include <net/if.h>
#include <stdlib.h>

static void assert_error(int code, const char *name, const char *message) {
  char buffer[64];
  assert_string_equal(uv_err_name_r(code, buffer, sizeof buffer), name);
  assert_string_equal(uv_strerror_r(code, buffer, sizeof buffer), message);
  assert_string_equal(uv_err_name(code), name);
  assert_string_equal(uv_strerror(code), message);
}

TEST(every_error_has_its_name_and_message) {
  since_libuv(52);
#define CHECK(name, message) assert_error(UV_##name, #name, message);
  UV_ERRNO_MAP(CHECK)
  assert_error(-ENODATA, "ENODATA", "no data available");
  assert_error(-EUNATCH, "EUNATCH", "protocol driver not attached");
  assert_error(-ENOEXEC, "ENOEXEC", "exec format error");
}

TEST(unknown_errors_are_numbered) {
  /* libuv allocates these and never frees them, so they must stay reachable. */
  static const char *volatile kept[3];
  kept[0] = uv_strerror(-1337);
  kept[1] = uv_err_name(1337);
  kept[2] = uv_strerror(1337);
  assert_string_equal(kept[0], "Unknown system error -1337");
  assert_string_equal(kept[1], "Unknown system error 1337");
  assert_string_equal(kept[2], kept[1]);
  char buffer[8];
  assert_string_equal(uv_strerror_r(1337, buffer, sizeof buffer), "Unknown");
  assert_string_equal(uv_err_name_r(UV_EINVAL, buffer, 3), "EI");
  assert_int_equal(uv_translate_sys_error(EPIPE), UV_EPIPE);
  assert_int_equal(uv_translate_sys_error(UV_EPIPE), UV_EPIPE);
}

TEST(addresses_come_back_in_their_shortest_form) {
  static const char *const cases[][2] = {
      {"0:0:0:0:0:0:0:1", "::1"},
      {"2001:DB8:0:0:1:0:0:1", "2001:db8::1:0:0:1"},
      {"::ffff:7f00:1", "::ffff:127.0.0.1"},
      {"fe80::1%no-such-zone", "fe80::1"},
      {"ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"},
  };
  char text[64];
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct sockaddr_in6 address;
    assert_ok(uv_ip6_addr(cases[i][0], 443, &address));
    assert_int_equal(ntohs(address.sin6_port), 443);
    assert_int_equal(address.sin6_scope_id, 0);
    assert_ok(uv_ip_name((struct sockaddr *)&address, text, sizeof text));
    assert_string_equal(text, cases[i][1]);
    assert_int_equal(uv_ip6_name(&address, text, strlen(cases[i][1])), UV_ENOSPC);
  }
  struct sockaddr_in address;
  assert_ok(uv_ip4_addr("127.0.0.9", 80, &address));
  assert_int_equal(ntohl(address.sin_addr.s_addr), 0x7F000009);
  assert_int_equal(ntohs(address.sin_port), 80);
  assert_int_equal(uv_ip4_name(&address, text, 9), UV_ENOSPC);
  assert_ok(uv_ip_name((struct sockaddr *)&address, text, 10));
  assert_string_equal(text, "127.0.0.9");
}

TEST(bad_addresses_are_refused_and_nothing_is_written) {
  static const char *const bad[] = {
      "",
      "1.2.3",
      "1.2.3.256",
      "01.2.3.4",
      " 1.2.3.4",
      "1.2.3.4%lo",
      "localhost",
      ":::",
      "1::2::3",
      "12345::",
      "%lo",
      "1:2:3:4:5:6:7:8:9",
      "1111:2222:3333:4444:5555:6666:7777:8888:9999:aaaa%lo",
  };
  char bytes[16] = "untouched";
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    assert_int_equal(uv_inet_pton(AF_INET, bad[i], bytes), UV_EINVAL);
    assert_int_equal(uv_inet_pton(AF_INET6, bad[i], bytes), UV_EINVAL);
  }
  assert_int_equal(uv_inet_pton(AF_INET, NULL, bytes), UV_EINVAL);
  assert_int_equal(uv_inet_pton(AF_UNIX, "::", bytes), UV_EAFNOSUPPORT);
  assert_int_equal(uv_inet_ntop(AF_UNIX, "1234", bytes, sizeof bytes), UV_EAFNOSUPPORT);
  assert_int_equal(uv_ip_name(&(struct sockaddr){AF_UNIX}, bytes, sizeof bytes), UV_EAFNOSUPPORT);
  assert_string_equal(bytes, "untouched");
}

TEST(a_zone_names_an_interface) {
  struct sockaddr_in6 address;
  assert_ok(uv_ip6_addr("fe80::1%lo", 0, &address));
  assert_int_equal(address.sin6_scope_id, if_nametoindex("lo"));
  char name[UV_IF_NAMESIZE];
  size_t size = 2;
  assert_int_equal(uv_if_indextoname(address.sin6_scope_id, name, &size), UV_ENOBUFS);
  assert_int_equal(size, 3);
  assert_ok(uv_if_indextoiid(address.sin6_scope_id, name, &size));
  assert_string_equal(name, "lo");
  assert_int_equal(size, 2);
  assert_int_equal(uv_if_indextoname(INT32_MAX, name, &size), UV_ENXIO);
  assert_int_equal(uv_if_indextoname(1, NULL, &size), UV_EINVAL);
}

TEST(wtf8_goes_both_ways) {
  since_libuv(52);
  static const struct {
    uint16_t units[5];
    const char *bytes;
  } cases[] = {
      {{0}, ""},
      {{0x7F, 0x80, 0x7FF}, "\x7F\xC2\x80\xDF\xBF"},
      {{0x800, 0xFFFF}, "\xE0\xA0\x80\xEF\xBF\xBF"},
      {{0xD800, 0xDC00, 0xDBFF, 0xDFFF}, "\xF0\x90\x80\x80\xF4\x8F\xBF\xBF"},
      {{0xDC00, 0xD800}, "\xED\xB0\x80\xED\xA0\x80"},
      {{0xD83D, 'x'}, "\xED\xA0\xBDx"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char *bytes = NULL;
    size_t length = 99;
    assert_ok(uv_utf16_to_wtf8(cases[i].units, -1, &bytes, &length));
    assert_string_equal(bytes, cases[i].bytes);
    assert_int_equal(length, strlen(bytes));
    assert_int_equal(uv_utf16_length_as_wtf8(cases[i].units, -1), length);
    uint16_t units[5] = {0};
    ssize_t count = uv_wtf8_length_as_utf16(bytes);
    assert_in_range(count, 1, 5);
    units[count - 1] = 0xAAAA;
    uv_wtf8_to_utf16(bytes, units, (size_t)count);
    assert_memory_equal(units, cases[i].units, sizeof units);
    free(bytes);
  }
}

TEST(a_given_length_keeps_nuls_and_splits_pairs) {
  since_libuv(52);
  const uint16_t units[] = {'a', 0, 0xD83D, 0xDE00};
  char buffer[8];
  char *bytes = buffer;
  size_t length = sizeof buffer - 1;
  assert_ok(uv_utf16_to_wtf8(units, 3, &bytes, &length));
  assert_int_equal(length, 5);
  assert_memory_equal(buffer, "a\0\xED\xA0\xBD", 6);
  assert_ok(uv_utf16_to_wtf8(units, 4, NULL, &length));
  assert_int_equal(length, 6);
}

TEST(a_short_buffer_gets_the_start_and_the_size_needed) {
  since_libuv(52);
  const uint16_t units[] = {'a', 0x20AC, 0};
  char buffer[] = "#######";
  char *bytes = buffer;
  size_t length = 1;
  assert_int_equal(uv_utf16_to_wtf8(units, -1, &bytes, &length), UV_ENOBUFS);
  assert_int_equal(length, 4);
  assert_memory_equal(buffer, "a\0#####", sizeof buffer);
  length = 3;
  assert_int_equal(uv_utf16_to_wtf8(units, -1, &bytes, &length), UV_ENOBUFS);
  assert_true(length >= 4); /* libuv counts the bytes of a split character twice */
  assert_memory_equal(buffer, "a\xE2\x82\0###", sizeof buffer);
}

TEST(malformed_wtf8_has_no_length) {
  since_libuv(52);
  static const char *const bad[] = {
      "\x80",
      "\xC0\x80",
      "\xC2",
      "\xE2\x82x",
      "\xF4\x90\x80\x80",
      "\xF5\x80\x80\x80",
      "\xE0\x80\x80\xFF", /* an overlong NUL must not hide what follows */
  };
  for (size_t i = 0; i < COUNT_OF(bad); i++)
    assert_int_equal(uv_wtf8_length_as_utf16(bad[i]), -1);
}
