/* Threads, their scheduling, and what they synchronise with. */
#include "libuv.h"

#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>

enum { THREADS = 4, ROUNDS = 2000 };

static uv_mutex_t mutex;
static uv_sem_t semaphore;
static uv_barrier_t barrier;
static uv_cond_t condition;
static atomic_int tally;

static void run_threads(int count, uv_thread_cb entry, void *argument) {
  uv_thread_t threads[THREADS];
  for (int i = 0; i < count; i++)
    assert_ok(uv_thread_create(&threads[i], entry, argument));
  for (int i = 0; i < count; i++)
    assert_ok(uv_thread_join(&threads[i]));
}

static void store_self(void *self) {
  *(uv_thread_t *)self = uv_thread_self();
}

TEST(a_thread_knows_itself) {
  uv_thread_t thread;
  uv_thread_t seen;
  uv_thread_t self = uv_thread_self();
  assert_ok(uv_thread_create(&thread, store_self, &seen));
  assert_ok(uv_thread_join(&thread));
  assert_true(uv_thread_equal(&thread, &seen));
  assert_false(uv_thread_equal(&thread, &self));
}

static void post(void *unused) {
  (void)unused;
  uv_sem_post(&semaphore);
}

TEST(a_detached_thread_runs) {
  since_libuv(50);
  uv_thread_t thread;
  assert_ok(uv_sem_init(&semaphore, 0));
  assert_ok(uv_thread_create(&thread, post, NULL));
  assert_ok(uv_thread_detach(&thread));
  uv_sem_wait(&semaphore);
  assert_int_equal(uv_sem_trywait(&semaphore), UV_EAGAIN);
}

static void store_stack_size(void *size) {
  pthread_attr_t attributes;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstacksize(&attributes, size);
  pthread_attr_destroy(&attributes);
}

static size_t stack_given(int flags, size_t wanted) {
  uv_thread_t thread;
  size_t size = 0;
  uv_thread_options_t options = {flags, wanted};
  assert_ok(uv_thread_create_ex(&thread, &options, store_stack_size, &size));
  assert_ok(uv_thread_join(&thread));
  return size;
}

static void check_stack_sizes(void) {
  const size_t mib = 1 << 20;
  assert_true(stack_given(UV_THREAD_HAS_STACK_SIZE, 1) >= (size_t)PTHREAD_STACK_MIN);
  assert_true(stack_given(UV_THREAD_HAS_STACK_SIZE, 1) >= 8192);
  assert_true(stack_given(UV_THREAD_HAS_STACK_SIZE, 20 * mib + 1) > 20 * mib);
  /* libc may reuse a stack of up to four times the size. */
  struct rlimit limit = {mib, mib};
  assert_ok(setrlimit(RLIMIT_STACK, &limit));
  assert_in_range(stack_given(UV_THREAD_HAS_STACK_SIZE, 0), mib, 4 * mib);
  assert_in_range(stack_given(UV_THREAD_NO_FLAGS, 64 * mib), mib, 4 * mib);
}

TEST(stacks_have_the_size_asked_for_or_the_current_limit) {
  skip_under_qemu("QEMU ignores limits on memory");
  run_in_child(check_stack_sizes);
}

TEST(names_are_cut_to_fit) {
  since_libuv(50);
  uv_thread_t self = uv_thread_self();
  char name[32];
  assert_ok(uv_thread_setname("0123456789abcdefgh"));
  assert_ok(uv_thread_getname(&self, name, sizeof name));
  assert_string_equal(name, "0123456789abcde");
  assert_ok(uv_thread_getname(&self, name, 4));
  assert_string_equal(name, "012");
  assert_int_equal(uv_thread_setname(NULL), UV_EINVAL);
  assert_int_equal(uv_thread_getname(&self, name, 0), UV_EINVAL);
  assert_int_equal(uv_thread_getname(&self, NULL, 4), UV_EINVAL);
}

TEST(affinity_pins_a_thread) {
  since_libuv(45);
  uv_thread_t self = uv_thread_self();
  char one[CPU_SETSIZE] = {0};
  char before[CPU_SETSIZE];
  char now[CPU_SETSIZE];
  assert_int_equal(uv_cpumask_size(), CPU_SETSIZE);
  assert_int_equal(uv_thread_setaffinity(&self, one, NULL, sizeof one), UV_EINVAL);
  int cpu = uv_thread_getcpu();
  one[cpu] = 1;
  assert_int_equal(uv_thread_setaffinity(&self, one, NULL, sizeof one - 1), UV_EINVAL);
  assert_int_equal(uv_thread_getaffinity(&self, now, sizeof now - 1), UV_EINVAL);
  assert_ok(uv_thread_setaffinity(&self, one, before, sizeof one));
  assert_int_equal(before[cpu], 1);
  assert_ok(uv_thread_getaffinity(&self, now, sizeof now));
  assert_memory_equal(now, one, sizeof one);
  assert_int_equal(uv_thread_getcpu(), cpu);
  assert_int_equal(uv_available_parallelism(), 1);
  assert_ok(uv_thread_setaffinity(&self, before, NULL, sizeof before));
}

/* A nice value belongs to one thread, so a spare thread takes the low ones. */
static void lower_priority(void *result) {
  if (uv_os_setpriority(0, UV_PRIORITY_LOW) == 0)
    uv_os_getpriority(gettid(), result);
}

TEST(priority_can_be_lowered) {
  int priority = 99;
  assert_int_equal(uv_os_setpriority(0, 20), UV_EINVAL);
  assert_int_equal(uv_os_setpriority(0, -21), UV_EINVAL);
  assert_int_equal(uv_os_getpriority(0, NULL), UV_EINVAL);
  assert_int_equal(uv_os_getpriority(INT_MAX, &priority), UV_ESRCH);
  run_threads(1, lower_priority, &priority);
  assert_int_equal(priority, 19);
}

static void take_lowest_priority(void *results) {
  ((int *)results)[0] = uv_thread_setpriority(uv_thread_self(), UV_THREAD_PRIORITY_LOWEST);
  uv_thread_getpriority(uv_thread_self(), (int *)results + 1);
}

static void check_own_priority(void) {
  uv_thread_t self = uv_thread_self();
  assert_int_equal(uv_thread_getpriority(self, NULL), UV_EINVAL);
  assert_int_equal(uv_thread_setpriority(self, 3), UV_EINVAL);
  assert_int_equal(uv_thread_setpriority(self, -3), UV_EINVAL);
  int before = getpriority(PRIO_PROCESS, 0);
  int results[2] = {99, 99};
  run_threads(1, take_lowest_priority, results);
  /* An ordinary user who runs the tests under `nice` may not come back up. */
  assert_true(results[0] == 0 || (results[0] == UV_EACCES && before > 4));
  assert_int_equal(results[1], results[0] ? before : 4);
  assert_int_equal(getpriority(PRIO_PROCESS, 0), before);
}

static void wait_for_post(void *unused) {
  (void)unused;
  uv_sem_wait(&semaphore);
}

TEST(only_the_calling_thread_has_a_nice_value) {
  since_libuv(48);
  check_own_priority();
  uv_thread_t other;
  int priority = 99;
  assert_ok(uv_sem_init(&semaphore, 0));
  assert_ok(uv_thread_create(&other, wait_for_post, NULL));
  assert_ok(uv_thread_setpriority(other, UV_THREAD_PRIORITY_HIGHEST));
  assert_ok(uv_thread_getpriority(other, &priority));
  assert_int_equal(priority, 0);
  uv_sem_post(&semaphore);
  assert_ok(uv_thread_join(&other));
  uv_sem_destroy(&semaphore);
}

static void count_under_lock(void *counter) {
  for (int i = 0; i < ROUNDS; i++) {
    uv_mutex_lock(&mutex);
    ++*(int *)counter;
    uv_mutex_unlock(&mutex);
  }
}

TEST(a_mutex_excludes) {
  int counter = 0;
  assert_ok(uv_mutex_init(&mutex));
  run_threads(THREADS, count_under_lock, &counter);
  assert_int_equal(counter, THREADS * ROUNDS);
  assert_ok(uv_mutex_trylock(&mutex));
  assert_int_equal(uv_mutex_trylock(&mutex), UV_EBUSY);
  uv_mutex_unlock(&mutex);
  uv_mutex_destroy(&mutex);
}

static void try_mutex(void *result) {
  *(int *)result = uv_mutex_trylock(&mutex);
}

TEST(a_recursive_mutex_admits_only_its_owner) {
  int result = 0;
  assert_ok(uv_mutex_init_recursive(&mutex));
  uv_mutex_lock(&mutex);
  assert_ok(uv_mutex_trylock(&mutex));
  uv_mutex_unlock(&mutex);
  run_threads(1, try_mutex, &result);
  assert_int_equal(result, UV_EBUSY);
  uv_mutex_unlock(&mutex);
  uv_mutex_destroy(&mutex);
}

static void try_both_ways(void *lock) {
  int reading = uv_rwlock_tryrdlock(lock);
  if (!reading)
    uv_rwlock_rdunlock(lock);
  int writing = uv_rwlock_trywrlock(lock);
  if (!writing)
    uv_rwlock_wrunlock(lock);
  note("%s/%s", reading ? uv_err_name(reading) : "read", writing ? uv_err_name(writing) : "write");
}

TEST(readers_share_a_lock_and_writers_exclude_others) {
  uv_rwlock_t lock;
  assert_ok(uv_rwlock_init(&lock));
  uv_rwlock_rdlock(&lock);
  run_threads(1, try_both_ways, &lock);
  uv_rwlock_rdunlock(&lock);
  uv_rwlock_wrlock(&lock);
  run_threads(1, try_both_ways, &lock);
  uv_rwlock_wrunlock(&lock);
  run_threads(1, try_both_ways, &lock);
  uv_rwlock_destroy(&lock);
  assert_notes("read/EBUSY EBUSY/EBUSY read/write");
}

TEST(a_semaphore_counts) {
  assert_int_equal(uv_sem_init(&semaphore, UINT_MAX), UV_EINVAL);
  assert_ok(uv_sem_init(&semaphore, 2));
  uv_sem_wait(&semaphore);
  assert_ok(uv_sem_trywait(&semaphore));
  assert_int_equal(uv_sem_trywait(&semaphore), UV_EAGAIN);
  uv_sem_destroy(&semaphore);
}

static void wait_for_everyone(void *arrived) {
  uv_mutex_lock(&mutex);
  if (++*(int *)arrived == THREADS)
    uv_cond_broadcast(&condition);
  while (*(int *)arrived < THREADS)
    uv_cond_wait(&condition, &mutex);
  tally++;
  uv_mutex_unlock(&mutex);
}

static void signal_condition(void *unused) {
  (void)unused;
  uv_mutex_lock(&mutex);
  uv_cond_signal(&condition);
  uv_mutex_unlock(&mutex);
}

TEST(a_condition_wakes_or_times_out) {
  int arrived = 0;
  tally = 0;
  assert_ok(uv_mutex_init(&mutex));
  assert_ok(uv_cond_init(&condition));
  run_threads(THREADS, wait_for_everyone, &arrived);
  assert_int_equal(tally, THREADS);

  uv_mutex_lock(&mutex);
  uint64_t start_ns = clock_ns();
  assert_int_equal(uv_cond_timedwait(&condition, &mutex, 20 * MS), UV_ETIMEDOUT);
  assert_true(clock_ns() - start_ns >= 20 * MS);
  uv_thread_t thread;
  assert_ok(uv_thread_create(&thread, signal_condition, NULL));
  assert_ok(uv_cond_timedwait(&condition, &mutex, 50000 * MS));
  uv_mutex_unlock(&mutex);
  assert_ok(uv_thread_join(&thread));
  uv_cond_destroy(&condition);
  uv_mutex_destroy(&mutex);
}

static void cross_barrier(void *unused) {
  (void)unused;
  tally += uv_barrier_wait(&barrier);
}

TEST(a_barrier_picks_one_thread) {
  tally = 0;
  assert_int_equal(uv_barrier_init(&barrier, 0), UV_EINVAL);
  assert_ok(uv_barrier_init(&barrier, THREADS));
  run_threads(THREADS, cross_barrier, NULL);
  uv_barrier_destroy(&barrier);
  assert_int_equal(tally, 1);
}

static void initialise_slowly(void) {
  sleep_ms(20);
  tally++;
}

static void call_once(void *seen) {
  static uv_once_t guard = UV_ONCE_INIT;
  uv_once(&guard, initialise_slowly);
  *(atomic_int *)seen += tally;
}

TEST(once_runs_once_and_holds_the_others_back) {
  atomic_int seen = 0;
  tally = 0;
  run_threads(THREADS, call_once, &seen);
  assert_int_equal(tally, 1);
  assert_int_equal(seen, THREADS);
}

static void use_key(void *key) {
  note("%s", uv_key_get(key) ? "inherited" : "empty");
  uv_key_set(key, &tally);
}

TEST(a_key_has_a_value_in_each_thread) {
  uv_key_t key;
  assert_ok(uv_key_create(&key));
  uv_key_set(&key, &key);
  run_threads(1, use_key, &key);
  assert_notes("empty");
  assert_ptr_equal(uv_key_get(&key), &key);
  uv_key_delete(&key);
}
