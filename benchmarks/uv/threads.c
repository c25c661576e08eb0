/* Workloads that involve another thread or process. */
#include "workloads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

struct job {
  uv_work_t request;
  uint64_t began_ns;
  bool ran;
};

static void do_work(uv_work_t *request) {
  ((struct job *)request)->ran = true;
}

static void after_work(uv_work_t *request, int status);

static void submit(struct job *job) {
  job->ran = false;
  job->began_ns = latency_begin();
  need(uv_queue_work(loop, &job->request, do_work, after_work), "uv_queue_work");
}

static void after_work(uv_work_t *request, int status) {
  struct job *job = (struct job *)request;
  if (status != 0 || !job->ran)
    fail("queued work did not run");
  latency_end(job->began_ns);
  if (meter_count(1))
    submit(job);
}

void queue_work(void) {
  static struct job *jobs;
  jobs = allocate(options.depth * sizeof *jobs);
  for (size_t i = 0; i < options.depth; i++)
    submit(&jobs[i]);
  run_loop();
}

/* Two loops wake each other. One operation is there and back. */
static uv_async_t here, there;
static atomic_bool answered;
static uint64_t began_ns;

static void answer(uv_async_t *async) {
  (void)async;
  atomic_store_explicit(&answered, true, memory_order_release);
  uv_async_send(&here);
}

static void call(void) {
  began_ns = latency_begin();
  uv_async_send(&there);
}

static void on_answer(uv_async_t *async) {
  if (!atomic_exchange(&answered, false))
    fail("a wake-up came unasked");
  latency_end(began_ns);
  if (meter_count(1))
    call();
  else
    uv_stop(async->loop);
}

/* Left to the scheduler, the two threads share a CPU in some runs only, which changes the result
 * several times over. `step` is 1 for the first allowed CPU, and -1 for the last. */
static void pin_thread(pthread_t thread, const cpu_set_t *allowed, int step) {
  int cpu = step > 0 ? 0 : CPU_SETSIZE - 1;
  while (!CPU_ISSET(cpu, allowed))
    cpu += step;
  cpu_set_t one = {0};
  CPU_SET(cpu, &one);
  need(-pthread_setaffinity_np(thread, sizeof one, &one), "pthread_setaffinity_np");
}

static void *run_other_loop(void *other) {
  uv_run(other, UV_RUN_DEFAULT);
  return NULL;
}

void wake_across_threads(void) {
  static uv_loop_t other;
  pthread_t thread;
  cpu_set_t allowed;
  need(uv_loop_init(&other), "uv_loop_init");
  need(uv_async_init(&other, &there, answer), "uv_async_init");
  need(uv_async_init(loop, &here, on_answer), "uv_async_init");
  need(-pthread_create(&thread, NULL, run_other_loop, &other), "pthread_create");
  need_call(sched_getaffinity(0, sizeof allowed, &allowed), "sched_getaffinity");
  pin_thread(pthread_self(), &allowed, 1);
  pin_thread(thread, &allowed, -1);
  call();
  run_loop();
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number) {
  if (status != 0 || signal_number != 0)
    fail("the child failed");
  uv_close((uv_handle_t *)process, NULL);
}

/* The child gets no environment, so that it does not load the preloaded library. */
static void start_child(uv_process_t *process) {
  char program[] = "/bin/true";
  char *arguments[] = {program, NULL};
  uv_process_options_t how = {
      .exit_cb = on_process_exit, .file = program, .args = arguments, .env = &arguments[1]};
  need(uv_spawn(loop, process, &how), "uv_spawn");
}

void spawn_processes(void) {
  do {
    uv_process_t process;
    began_ns = latency_begin();
    start_child(&process);
    run_loop();
    latency_end(began_ns);
  } while (meter_count(1));
}

/* Huge pages would leave a fork next to no page tables to copy. A kernel without them refuses the
 * advice, which does no harm. */
static void grow_process(size_t size) {
  char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    skip("there is no room for %zu MiB", options.resident_mib);
  madvise(memory, size, MADV_NOHUGEPAGE);
  for (size_t at = 0; at < size; at += BLOCK_BYTES)
    memory[at] = 1;
}

/* Its latency is the call alone, during which the loop can do nothing else. */
void spawn_from_large_parent(void) {
  grow_process(options.resident_mib << 20);
  do {
    uv_process_t process;
    began_ns = latency_begin();
    start_child(&process);
    latency_end(began_ns);
    run_loop();
  } while (meter_count(1));
}
