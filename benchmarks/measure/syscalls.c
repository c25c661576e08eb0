/* Counts the subject's syscalls by kind, between the last two marks. */
#include "measure.h"
#include "syscall_numbers.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

/* Higher numbers share the last count. */
enum { NUMBERS = 1024 };

static const struct {
  long number;
  const char *name;
} names[] = {
#include "syscall_names.inc"
};

/* The tracer counts, and the load client marks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t since_mark[NUMBERS], between_marks[NUMBERS];

void syscalls_count(uint64_t number) {
  pthread_mutex_lock(&lock);
  since_mark[number < NUMBERS ? number : NUMBERS - 1]++;
  pthread_mutex_unlock(&lock);
}

void syscalls_mark(void) {
  pthread_mutex_lock(&lock);
  memcpy(between_marks, since_mark, sizeof since_mark);
  memset(since_mark, 0, sizeof since_mark);
  pthread_mutex_unlock(&lock);
}

static void print_name(long number) {
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (names[i].number == number) {
      fputs(names[i].name, stdout);
      return;
    }
  printf("syscall_%ld", number);
}

void syscalls_print(void) {
  uint64_t total = 0;
  fputs("syscalls_by_kind={", stdout);
  for (long number = 0; number < NUMBERS; number++)
    if (between_marks[number]) {
      fputs(total ? ",\"" : "\"", stdout);
      print_name(number);
      printf("\":%" PRIu64, between_marks[number]);
      total += between_marks[number];
    }
  printf("}\nsyscalls=%" PRIu64 "\n", total);
}
