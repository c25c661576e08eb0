/* uv_replace_allocator: what is handed to the program comes from its allocator, and goes back. */
#include "libuv.h"

#include <stdlib.h>

static _Thread_local int live, made, fail_at;

static bool admits(void) {
  if (++made == fail_at) {
    errno = ENOMEM;
    return false;
  }
  live++;
  return true;
}

static void *allocate(size_t size) {
  return admits() ? malloc(size) : NULL;
}

static void *allocate_zeroed(size_t count, size_t size) {
  return admits() ? calloc(count, size) : NULL;
}

static void *resize(void *memory, size_t size) {
  return memory ? realloc(memory, size) : allocate(size);
}

static void release(void *memory) {
  live -= memory != NULL;
  free(memory);
}

/* Fails each allocation of `use` in turn, until it gets through. */
static void assert_survives(int (*use)(void)) {
  assert_ok(uv_replace_allocator(allocate, resize, allocate_zeroed, release));
  for (int turn = 1;; turn++) {
    live = made = 0;
    fail_at = turn;
    int error = use();
    fail_at = 0;
    assert_int_equal(live, 0);
    assert_int_equal(error, made < turn ? 0 : UV_ENOMEM);
    if (!error)
      break;
  }
  assert_true(made > 0);
}

TEST(an_allocator_needs_all_four_functions) {
  assert_int_equal(uv_replace_allocator(NULL, realloc, calloc, free), UV_EINVAL);
  assert_int_equal(uv_replace_allocator(malloc, NULL, calloc, free), UV_EINVAL);
  assert_int_equal(uv_replace_allocator(malloc, realloc, NULL, free), UV_EINVAL);
  assert_int_equal(uv_replace_allocator(malloc, realloc, calloc, NULL), UV_EINVAL);
}

static int use_cpus(void) {
  uv_cpu_info_t *cpus;
  int count;
  int error = uv_cpu_info(&cpus, &count);
  if (!error)
    uv_free_cpu_info(cpus, count);
  return error;
}

static int use_interfaces(void) {
  uv_interface_address_t *addresses;
  int count;
  int error = uv_interface_addresses(&addresses, &count);
  if (!error)
    uv_free_interface_addresses(addresses, count);
  return error;
}

static int use_environment(void) {
  uv_env_item_t *items;
  int count;
  int error = uv_os_environ(&items, &count);
  if (!error)
    uv_os_free_environ(items, count);
  return error;
}

static int use_user(void) {
  uv_passwd_t user;
  int error = uv_os_get_passwd(&user);
  if (!error)
    uv_os_free_passwd(&user);
  return error;
}

static int use_group(void) {
  uv_group_t group;
  int error = uv_os_get_group(&group, 0);
  if (!error)
    uv_os_free_group(&group);
  return error;
}

static int use_wtf8(void) {
  char *bytes = NULL;
  int error = uv_utf16_to_wtf8((const uint16_t[]){'a'}, 1, &bytes, NULL);
  release(bytes);
  return error;
}

static int use_lookup(void) {
  uv_getaddrinfo_t request;
  struct addrinfo hints = {.ai_flags = AI_NUMERICHOST};
  int error = uv_getaddrinfo(loop, &request, NULL, "127.0.0.1", NULL, &hints);
  if (!error)
    uv_freeaddrinfo(request.addrinfo);
  return error;
}

TEST(any_allocation_may_fail_without_a_leak) {
  since_libuv(52);
  int (*const uses[])(void) = {use_cpus, use_interfaces, use_user,       use_group,
                               use_wtf8, use_lookup,     use_environment};
  for (size_t i = 0; i < COUNT_OF(uses); i++)
    assert_survives(uses[i]);
}

TEST(a_loop_uses_the_allocator_and_gives_everything_back) {
  assert_ok(uv_replace_allocator(allocate, resize, allocate_zeroed, release));
  live = 0;
  uv_loop_t other;
  assert_ok(uv_loop_init(&other));
  assert_true(live > 0);
  assert_ok(uv_loop_close(&other));
  assert_int_equal(live, 0);
}
