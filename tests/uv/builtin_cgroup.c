/* The memory limits of the control groups above ours count, where libuv reads only our own. */
#include "libuv.h"
#include "made_up.h"

enum { FREE = 512 << 20 };

static void join(const char *membership) {
  put("proc/meminfo", "MemTotal: 1048576 kB\nMemAvailable: 524288 kB\n");
  put("proc/self/cgroup", membership);
}

static void put_value(const char *group, const char *name, const char *value) {
  char path[128];
  snprintf(path, sizeof path, "sys/fs/cgroup/%s/memory.%s", group, name);
  put(path, value);
}

static void put_v2(const char *group, const char *max, const char *high, const char *used) {
  put_value(group, "max", max);
  put_value(group, "high", high);
  put_value(group, "current", used);
}

static void put_v1(const char *group, const char *limit, const char *used) {
  char none[32];
  snprintf(none, sizeof none, "%ld\n", LONG_MAX / getpagesize() * getpagesize());
  put_value(group, "limit_in_bytes", limit ? limit : none);
  put_value(group, "soft_limit_in_bytes", none);
  put_value(group, "usage_in_bytes", used);
}

static void assert_memory(uint64_t limit, uint64_t available) {
  assert_int_equal(uv_get_constrained_memory(), limit);
  assert_int_equal(uv_get_available_memory(), available);
}

TEST(version_2_ancestors_limit_memory) {
  join("0::/slice/pod/app\n");
  put_v2("slice/pod/app", "max\n", "max\n", "1000\n");
  put_v2("slice/pod", "max\n", "max\n", "2000\n");
  put_v2("slice", "max\n", "max\n", "3000\n");
  assert_memory(UINT64_MAX, FREE);
  put_v2("slice", "9000\n", "max\n", "3000\n");
  assert_memory(9000, 6000);
  put_v2("slice/pod", "max\n", "7000\n", "2000\n");
  assert_memory(7000, 5000);
  put_v2("slice/pod/app", "4000\n", "max\n", "1000\n");
  assert_memory(4000, 3000);
}

TEST(the_fullest_group_need_not_have_the_tightest_limit) {
  join("0::/pod/app\n");
  put_v2("pod/app", "4000\n", "max\n", "1000\n");
  put_v2("pod", "9000\n", "max\n", "8500\n");
  assert_memory(4000, 500);
  put_v2("pod", "9000\n", "max\n", "9500\n");
  assert_memory(4000, 0);
}

TEST(a_group_without_the_controller_has_its_parents_limit) {
  join("0::/init.scope\n");
  put_v2(".", "9000\n", "max\n", "3000\n");
  assert_memory(9000, 6000);
}

TEST(version_1_ancestors_limit_memory_if_they_count_their_children) {
  join("4:memory:/pod/app\n0::/\n");
  put_v1("memory", NULL, "3000\n");
  put_v1("memory/pod", "8192\n", "2000\n");
  put_v1("memory/pod/app", NULL, "1000\n");
  put_value("memory/pod", "use_hierarchy", "1\n");
  assert_memory(8192, 6192);
  put_value("memory/pod", "use_hierarchy", "0\n");
  assert_memory(UINT64_MAX, FREE);
  join("4:memory:/pod\n0::/\n");
  assert_memory(8192, 6192);
}
