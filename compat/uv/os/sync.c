/* Locks, semaphores, conditions, barriers, once-only calls and thread-local keys. */
#include "fd.h"

#include <stdlib.h>

enum { NS_PER_S = 1000000000 };

/* For calls that have no way to report: going on without the lock would corrupt the program. */
static void must(int error) {
  if (error)
    abort();
}

static int try_result(int error) {
  return error == EAGAIN ? UV_EBUSY : -error;
}

int uv_mutex_init(uv_mutex_t *handle) {
  return -pthread_mutex_init(handle, NULL);
}

int uv_mutex_init_recursive(uv_mutex_t *handle) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  int error = pthread_mutex_init(handle, &attributes);
  pthread_mutexattr_destroy(&attributes);
  return -error;
}

void uv_mutex_destroy(uv_mutex_t *handle) {
  must(pthread_mutex_destroy(handle));
}

void uv_mutex_lock(uv_mutex_t *handle) {
  must(pthread_mutex_lock(handle));
}

int uv_mutex_trylock(uv_mutex_t *handle) {
  return try_result(pthread_mutex_trylock(handle));
}

void uv_mutex_unlock(uv_mutex_t *handle) {
  must(pthread_mutex_unlock(handle));
}

int uv_rwlock_init(uv_rwlock_t *rwlock) {
  return -pthread_rwlock_init(rwlock, NULL);
}

void uv_rwlock_destroy(uv_rwlock_t *rwlock) {
  must(pthread_rwlock_destroy(rwlock));
}

void uv_rwlock_rdlock(uv_rwlock_t *rwlock) {
  must(pthread_rwlock_rdlock(rwlock));
}

int uv_rwlock_tryrdlock(uv_rwlock_t *rwlock) {
  return try_result(pthread_rwlock_tryrdlock(rwlock));
}

void uv_rwlock_rdunlock(uv_rwlock_t *rwlock) {
  must(pthread_rwlock_unlock(rwlock));
}

void uv_rwlock_wrlock(uv_rwlock_t *rwlock) {
  must(pthread_rwlock_wrlock(rwlock));
}

int uv_rwlock_trywrlock(uv_rwlock_t *rwlock) {
  return try_result(pthread_rwlock_trywrlock(rwlock));
}

void uv_rwlock_wrunlock(uv_rwlock_t *rwlock) {
  must(pthread_rwlock_unlock(rwlock));
}

int uv_sem_init(uv_sem_t *sem, unsigned int value) {
  return (int)or_error(sem_init(sem, 0, value));
}

void uv_sem_destroy(uv_sem_t *sem) {
  must(sem_destroy(sem));
}

void uv_sem_post(uv_sem_t *sem) {
  must(sem_post(sem));
}

void uv_sem_wait(uv_sem_t *sem) {
  must((int)RETRY(sem_wait(sem)));
}

int uv_sem_trywait(uv_sem_t *sem) {
  return (int)RETRY(sem_trywait(sem));
}

int uv_cond_init(uv_cond_t *cond) {
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  int error = pthread_cond_init(cond, &attributes);
  pthread_condattr_destroy(&attributes);
  return -error;
}

void uv_cond_destroy(uv_cond_t *cond) {
  must(pthread_cond_destroy(cond));
}

void uv_cond_signal(uv_cond_t *cond) {
  must(pthread_cond_signal(cond));
}

void uv_cond_broadcast(uv_cond_t *cond) {
  must(pthread_cond_broadcast(cond));
}

void uv_cond_wait(uv_cond_t *cond, uv_mutex_t *mutex) {
  must(pthread_cond_wait(cond, mutex));
}

int uv_cond_timedwait(uv_cond_t *cond, uv_mutex_t *mutex, uint64_t timeout) {
  struct timespec now; /* not uv_hrtime, which may be virtual */
  clock_gettime(CLOCK_MONOTONIC, &now);
  uint64_t due_ns;
  if (__builtin_add_overflow((uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec, timeout,
                             &due_ns))
    due_ns = UINT64_MAX;
  struct timespec due = {(time_t)(due_ns / NS_PER_S), (long)(due_ns % NS_PER_S)};
  return -pthread_cond_timedwait(cond, mutex, &due);
}

int uv_barrier_init(uv_barrier_t *barrier, unsigned int count) {
  return barrier ? -pthread_barrier_init(barrier, NULL, count) : UV_EINVAL;
}

void uv_barrier_destroy(uv_barrier_t *barrier) {
  must(pthread_barrier_destroy(barrier));
}

int uv_barrier_wait(uv_barrier_t *barrier) {
  int result = pthread_barrier_wait(barrier);
  return result == PTHREAD_BARRIER_SERIAL_THREAD ? 1 : -result;
}

void uv_once(uv_once_t *guard, void (*callback)(void)) {
  must(pthread_once(guard, callback));
}

int uv_key_create(uv_key_t *key) {
  return -pthread_key_create(key, NULL);
}

void uv_key_delete(uv_key_t *key) {
  must(pthread_key_delete(*key));
}

void *uv_key_get(uv_key_t *key) {
  return pthread_getspecific(*key);
}

void uv_key_set(uv_key_t *key, void *value) {
  must(pthread_setspecific(*key, value));
}
