/* gyre_cgroup_limit, on made-up control groups. */
#include "made_up.h"
#include "native.h"

static void assert_cpu(uint64_t millis, uint64_t version) {
  gyre_limit cpu;
  assert_ok(gyre_cgroup_limit(GYRE_RESOURCE_CPU, &cpu, sizeof cpu));
  assert_int_equal(cpu.limit, millis);
  assert_int_equal(cpu.cgroup_version, version);
}

TEST(the_tightest_version_1_quota_counts) {
  put("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/pod/app\n0::/\n");
  assert_cpu(0, 1);
  put("sys/fs/cgroup/cpu/pod/app/cpu.cfs_quota_us", "-1\n");
  put("sys/fs/cgroup/cpu/pod/app/cpu.cfs_period_us", "100000\n");
  assert_cpu(UINT64_MAX, 1);
  put("sys/fs/cgroup/cpu/pod/app/cpu.cfs_quota_us", "250000\n");
  assert_cpu(2500, 1);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "25000\n");
  put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  assert_cpu(500, 1);
}

TEST(the_tightest_version_2_quota_counts) {
  put("proc/self/cgroup", "0::/pod/app\n");
  put("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  assert_cpu(UINT64_MAX, 2);
  put("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  assert_cpu(1500, 2);
  put("sys/fs/cgroup/pod/app/cpu.max", "1000 1000000\n");
  assert_cpu(1, 2);
}

TEST(broken_files_set_no_limit) {
  put("proc/self/cgroup", "nonsense");
  assert_cpu(0, 0);
  put("proc/self/cgroup", "0::/");
  const char *texts[] = {"", "50000", "50000 0\n", "half\n"};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
    put("sys/fs/cgroup/cpu.max", texts[i]);
    assert_cpu(0, 2);
  }
}

TEST(callers_of_other_releases_get_the_size_they_ask_for) {
  put("proc/self/cgroup", "0::/\n");
  put("sys/fs/cgroup/cpu.max", "50000 100000\n");
  gyre_limit out[2] = {{.available = 7}, {.limit = 7}};
  assert_ok(gyre_cgroup_limit(GYRE_RESOURCE_CPU, out, sizeof out->limit));
  assert_int_equal(out[0].limit, 500);
  assert_int_equal(out[0].available, 7);
  assert_ok(gyre_cgroup_limit(GYRE_RESOURCE_CPU, out, sizeof out));
  assert_int_equal(out[1].limit, 0);
  assert_int_equal(gyre_cgroup_limit(GYRE_RESOURCE_CPU + 1, out, sizeof out), -EINVAL);
}
