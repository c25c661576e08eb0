/* The machine's processors and their load. */
#include "alloc.h"
#include "fd.h"
#include "scan.h"
#include "text.h"

#include <inttypes.h>
#include <sys/sysinfo.h>

static int speed_mhz(uint64_t id) {
  char path[96];
  char text[32];
  snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%" PRIu64 "/cpufreq/scaling_cur_freq",
           id);
  text_read(path, text, sizeof text);
  const char *at = text;
  uint64_t khz;
  return scan_number(&at, &khz) ? (int)(khz / 1000) : 0;
}

static int describe_cpu(uv_cpu_info_t *info, const struct cpu_ticks *cpu, const char **models) {
  uint64_t tick_ms = 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
  struct span model;
  info->model = scan_cpu_model(models, cpu->id, &model) ? mem_strndup(model.start, model.length)
                                                        : mem_strdup("unknown");
  info->speed = speed_mhz(cpu->id);
  info->cpu_times = (struct uv_cpu_times_s){
      .user = cpu->user * tick_ms,
      .nice = cpu->nice * tick_ms,
      .sys = cpu->system * tick_ms,
      .idle = cpu->idle * tick_ms,
      .irq = cpu->irq * tick_ms,
  };
  return info->model ? 0 : UV_ENOMEM;
}

static int describe_cpus(const char *times, const char *models, uv_cpu_info_t **infos, int *count) {
  struct cpu_ticks cpu;
  int total = 0;
  for (const char *at = times; scan_cpu_ticks(&at, &cpu);)
    total++;
  uv_cpu_info_t *list = mem_alloc((size_t)total * sizeof *list);
  if (!list)
    return UV_ENOMEM;
  for (int i = 0; i < total && scan_cpu_ticks(&times, &cpu); i++)
    if (describe_cpu(&list[i], &cpu, &models)) {
      uv_free_cpu_info(list, i);
      return UV_ENOMEM;
    }
  *infos = list;
  *count = total;
  return 0;
}

int uv_cpu_info(uv_cpu_info_t **cpu_infos, int *count) {
  char *times = NULL;
  char *models = NULL;
  int error = text_read_all("/proc/stat", &times);
  /* Without this file the models are unknown, and the rest still holds. */
  if (!error && text_read_all("/proc/cpuinfo", &models) == UV_ENOMEM)
    error = UV_ENOMEM;
  if (!error)
    error = describe_cpus(times, models ? models : "", cpu_infos, count);
  mem_free(models);
  mem_free(times);
  return error;
}

void uv_free_cpu_info(uv_cpu_info_t *cpu_infos, int count) {
  for (int i = 0; i < count; i++)
    mem_free((void *)cpu_infos[i].model);
  mem_free(cpu_infos);
}

/* Containers rewrite /proc/loadavg, so it comes first. A chroot may have no /proc. */
void uv_loadavg(double avg[3]) {
  char text[128];
  text_read("/proc/loadavg", text, sizeof text);
  const char *at = text;
  if (scan_decimal(&at, &avg[0]) && scan_decimal(&at, &avg[1]) && scan_decimal(&at, &avg[2]))
    return;
  struct sysinfo system = {0};
  sysinfo(&system);
  for (int i = 0; i < 3; i++)
    avg[i] = (double)system.loads[i] / (1 << SI_LOAD_SHIFT);
}
