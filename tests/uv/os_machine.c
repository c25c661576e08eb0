/* What is reported about the machine. Most tests make one up: this program stands in for libc's
 * open and getifaddrs, and serves /proc and /sys from the test's directory. */
#include "libuv.h"
#include "made_up.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#define MIB (1ULL << 20)

static void put_meminfo(void) {
  put("proc/meminfo", "MemTotal:     1048576 kB\nMemFree:    1024 kB\nMemAvailable:  524288 kB\n");
}

TEST(the_real_machine_gives_sound_figures) {
  struct sysinfo system;
  assert_ok(sysinfo(&system));
  assert_in_range(uv_get_total_memory(), MIB, (uint64_t)system.totalram * system.mem_unit);
  assert_in_range(uv_get_free_memory(), 1, uv_get_total_memory());
  size_t resident = 0;
  assert_ok(uv_resident_set_memory(&resident));
  assert_in_range(resident, 64 << 10, 1024 * MIB);
  uv_cpu_info_t *cpus;
  int count = 0;
  assert_ok(uv_cpu_info(&cpus, &count));
  assert_in_range(uv_available_parallelism(), 1, count);
  assert_true(cpus[0].cpu_times.idle + cpus[0].cpu_times.user > 0);
  uv_free_cpu_info(cpus, count);
}

TEST(memory_load_and_uptime_come_from_proc) {
  since_libuv(45);
  put_meminfo();
  put("proc/loadavg", "0.07 1.50 12.34 1/200 300\n");
  put("proc/uptime", "1234.56 99.00\n");
  assert_int_equal(uv_get_total_memory(), 1024 * MIB);
  assert_int_equal(uv_get_free_memory(), 512 * MIB);
  double load[3];
  uv_loadavg(load);
  assert_true(load[0] == 0.07 && load[1] == 1.5 && load[2] == 12.34);
  double uptime_s = 0;
  assert_ok(uv_uptime(&uptime_s));
  assert_true(uptime_s == 1234.56);
}

TEST(without_proc_the_kernel_is_asked) {
  assert_ok(mkdir("proc", 0700));
  struct sysinfo system;
  assert_ok(sysinfo(&system));
  assert_int_equal(uv_get_total_memory(), (uint64_t)system.totalram * system.mem_unit);
  assert_in_range(uv_get_free_memory(), 1, uv_get_total_memory());
  assert_int_equal(uv_get_constrained_memory(), 0);
  double load[3] = {-1, -1, -1};
  uv_loadavg(load);
  assert_true(load[0] >= 0 && load[1] >= 0 && load[2] >= 0);
  double uptime_s = 0;
  assert_ok(uv_uptime(&uptime_s));
  assert_in_range(uptime_s, system.uptime - 1, system.uptime + 60);
  assert_int_equal(uv_resident_set_memory(&(size_t){0}), UV_ENOENT);
  assert_int_equal(uv_cpu_info(&(uv_cpu_info_t *){NULL}, &(int){0}), UV_ENOENT);
}

static void note_cpus(void) {
  uv_cpu_info_t *cpus;
  int count;
  assert_ok(uv_cpu_info(&cpus, &count));
  for (int i = 0; i < count; i++) {
    const struct uv_cpu_times_s *times = &cpus[i].cpu_times;
    note("[%s %d %d/%d/%d/%d/%d]", cpus[i].model, cpus[i].speed, (int)times->user, (int)times->nice,
         (int)times->sys, (int)times->idle, (int)times->irq);
  }
  uv_free_cpu_info(cpus, count);
}

TEST(cpus_are_matched_by_number_across_files) {
  since_libuv(45);
  put("proc/stat", "cpu  9 9 9 9 9 9 9\ncpu0 1 2 3 4 5 6 7\ncpu2 11 12 13 14 15 16 17\nintr 5\n");
  put("sys/devices/system/cpu/cpu2/cpufreq/scaling_cur_freq", "2400999\n");
  note_cpus();
  assert_notes("[unknown 0 10/20/30/40/60] [unknown 2400 110/120/130/140/160]");

  /* As long as a big machine's. */
  FILE *file = fopen("proc/cpuinfo", "w");
  fputs("processor\t: 0\nmodel\t\t: 1\nmodel name\t: Chip: One\n", file);
  for (int i = 0; i < 20000; i++)
    fputs("flags\t\t: fpu\n", file);
  fputs("\nprocessor\t: 2\nmodel name\t: Chip: One\n\n", file);
  assert_ok(fclose(file));
  note_cpus();
  assert_notes("[Chip: One 0 10/20/30/40/60] [Chip: One 2400 110/120/130/140/160]");
}

static void assert_memory(uint64_t limit, uint64_t available) {
  assert_int_equal(uv_get_constrained_memory(), limit);
  assert_int_equal(uv_get_available_memory(), available);
}

/* Above what a sanitizer maps. */
static void ask_under_resource_limits(void) {
  const rlim_t unit = (rlim_t)1 << 45;
  assert_ok(setrlimit(RLIMIT_AS, &(struct rlimit){3 * unit, 3 * unit}));
  assert_memory(3 * unit, 512 * MIB);
  assert_ok(setrlimit(RLIMIT_DATA, &(struct rlimit){2 * unit, 3 * unit}));
  assert_memory(2 * unit, 512 * MIB);
  assert_ok(setrlimit(RLIMIT_AS, &(struct rlimit){unit, 3 * unit}));
  assert_memory(unit, 512 * MIB);
  put("sys/fs/cgroup/a/memory.max", "104857600\n");
  put("sys/fs/cgroup/a/memory.high", "max\n");
  assert_int_equal(uv_get_constrained_memory(), 100 * MIB);
}

TEST(the_tightest_of_the_group_and_the_resource_limits_counts) {
  since_libuv(52);
  skip_under_qemu("QEMU ignores limits on memory");
  put_meminfo();
  put("proc/self/cgroup", "0::/a\n");
  run_in_child(ask_under_resource_limits);
}

TEST(version_2_groups_limit_memory) {
  since_libuv(45);
  put_meminfo();
  put("proc/self/cgroup", "0::/a/b\n");
  assert_memory(0, 512 * MIB);
  put("sys/fs/cgroup/a/b/memory.max", "max\n");
  put("sys/fs/cgroup/a/b/memory.high", "max\n");
  put("sys/fs/cgroup/a/b/memory.current", "1000\n");
  assert_memory(UINT64_MAX, 512 * MIB);
  put("sys/fs/cgroup/a/b/memory.max", "8192\n");
  assert_memory(8192, 7192);
  put("sys/fs/cgroup/a/b/memory.high", "4096\n");
  assert_memory(4096, 3096);
  put("sys/fs/cgroup/a/b/memory.current", "5000\n");
  assert_memory(4096, 0);
}

TEST(version_1_groups_limit_memory) {
  since_libuv(45);
  char none[32];
  snprintf(none, sizeof none, "%ld\n", LONG_MAX / getpagesize() * getpagesize());
  put_meminfo();
  put("proc/self/cgroup", "5:name=memory2:/x\n4:memory:/box\n0::/\n");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", none);
  put("sys/fs/cgroup/memory/memory.soft_limit_in_bytes", none);
  put("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
  assert_memory(UINT64_MAX, 512 * MIB);
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "8192\n");
  assert_memory(8192, 6192);
  put("sys/fs/cgroup/memory/box/memory.limit_in_bytes", none);
  put("sys/fs/cgroup/memory/box/memory.soft_limit_in_bytes", "4096\n");
  put("sys/fs/cgroup/memory/box/memory.usage_in_bytes", "1000\n");
  assert_memory(4096, 3096);
}

static unsigned allowed_cpus(void) {
  cpu_set_t set;
  assert_ok(sched_getaffinity(0, sizeof set, &set));
  return (unsigned)CPU_COUNT(&set);
}

TEST(the_tightest_quota_above_us_limits_parallelism) {
  since_libuv(52);
  put("proc/self/cgroup", "0::/a/b\n");
  put("sys/fs/cgroup/a/b/cgroup.controllers", "cpu\n");
  put("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  assert_int_equal(uv_available_parallelism(), allowed_cpus());
  put("sys/fs/cgroup/a/b/cpu.max", "900000000 100000\n");
  assert_int_equal(uv_available_parallelism(), allowed_cpus());
  put("sys/fs/cgroup/a/cpu.max", "190000 100000\n");
  assert_int_equal(uv_available_parallelism(), 1);
  put("sys/fs/cgroup/a/cpu.max", "50000 100000\n");
  assert_int_equal(uv_available_parallelism(), 1);
}

TEST(a_version_1_quota_is_not_seen) {
  since_libuv(52);
  put("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/box\n");
  put("sys/fs/cgroup/cpu/box/cpu.cfs_period_us", "100000\n");
  put("sys/fs/cgroup/cpu/box/cpu.cfs_quota_us", "100000\n");
  assert_int_equal(uv_available_parallelism(), allowed_cpus());
}

static struct ifaddrs *interfaces;

int getifaddrs(struct ifaddrs **list) {
  *list = interfaces;
  errno = EMFILE;
  return interfaces ? 0 : -1;
}

void freeifaddrs(struct ifaddrs *list) {
  assert_ptr_equal(list, interfaces);
}

static void note_interfaces(struct ifaddrs *list) {
  interfaces = list;
  uv_interface_address_t *addresses;
  int count;
  assert_ok(uv_interface_addresses(&addresses, &count));
  for (int i = 0; i < count; i++) {
    char address[64];
    char mask[64];
    assert_ok(uv_ip_name((struct sockaddr *)&addresses[i].address, address, sizeof address));
    assert_ok(uv_ip_name((struct sockaddr *)&addresses[i].netmask, mask, sizeof mask));
    note("[%s %s/%s %d %.6s]", addresses[i].name, address, mask, addresses[i].is_internal,
         addresses[i].phys_addr);
  }
  uv_free_interface_addresses(addresses, count);
}

TEST(working_interfaces_are_listed_with_their_hardware) {
  struct sockaddr_in four[2];
  struct sockaddr_in6 six[2];
  assert_ok(uv_ip4_addr("127.0.0.2", 0, &four[0]));
  assert_ok(uv_ip4_addr("255.0.0.0", 0, &four[1]));
  assert_ok(uv_ip6_addr("::1", 0, &six[0]));
  assert_ok(uv_ip6_addr("ffff::", 0, &six[1]));
  struct sockaddr_ll hardware = {.sll_family = AF_PACKET, .sll_halen = 6, .sll_addr = "ABCDEF"};
  const unsigned up = IFF_UP | IFF_RUNNING;
  struct ifaddrs list[] = {
      {&list[1], (char[]){"eth1"}, up, (void *)&hardware},
      {&list[2], (char[]){"lo"}, up | IFF_LOOPBACK, (void *)&six[0], (void *)&six[1]},
      {&list[3], (char[]){"eth1:0"}, up, (void *)&four[0], (void *)&four[1]},
      {&list[4], (char[]){"eth10"}, up, (void *)&four[0], (void *)&four[1]},
      {&list[5], (char[]){"unplugged"}, IFF_UP, (void *)&four[0], (void *)&four[1]},
      {NULL, (char[]){"tun0"}, up},
  };
  note_interfaces(list);
  assert_notes("[lo ::1/ffff:: 1 ] [eth1:0 127.0.0.2/255.0.0.0 0 ABCDEF] "
               "[eth10 127.0.0.2/255.0.0.0 0 ]");
  note_interfaces(&list[4]);
  assert_notes("");
  interfaces = NULL;
  assert_int_equal(uv_interface_addresses(&(uv_interface_address_t *){NULL}, &(int){0}), UV_EMFILE);
}
