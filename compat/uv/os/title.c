/* The process title. `ps` shows the memory where the arguments arrived, so the program gets a copy
 * of them, and the title is written over the originals. */
#include "alloc.h"
#include "newer.h"
#include "text.h"

#include <string.h>
#include <sys/prctl.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *shown;
static size_t shown_size;
/* Never freed, as exit handlers and other threads may read their arguments to the very end. */
static char **arguments;

char **uv_setup_args(int argc, char **argv) {
  if (argc <= 0)
    return argv;
  size_t text_bytes = 0;
  size_t adjacent_bytes = 0;
  for (int i = 0; i < argc; i++) {
    size_t size = strlen(argv[i]) + 1;
    text_bytes += size;
    /* The kernel lays them end to end, but a program may pass an array of its own. */
    if (argv[i] == argv[0] + adjacent_bytes)
      adjacent_bytes += size;
  }
  char **copy = mem_alloc(((size_t)argc + 1) * sizeof *copy + text_bytes);
  if (!copy)
    return argv;
  char *space = (char *)&copy[argc + 1];
  for (int i = 0; i < argc; i++) {
    copy[i] = space;
    space = stpcpy(space, argv[i]) + 1;
  }
  copy[argc] = NULL;
  shown = argv[0];
  shown_size = adjacent_bytes;
  arguments = copy;
  return copy;
}

int uv_set_process_title(const char *title) {
  if (!arguments)
    return UV_ENOBUFS;
  size_t length = strnlen(title, shown_size - 1);
  pthread_mutex_lock(&lock);
  memmove(shown, title, length);
  memset(shown + length, 0, shown_size - length);
  prctl(PR_SET_NAME, shown);
  pthread_mutex_unlock(&lock);
  return 0;
}

int uv_get_process_title(char *buffer, size_t size) {
  if (!is_buffer(buffer, &size))
    return UV_EINVAL;
  if (!arguments)
    return UV_ENOBUFS;
  pthread_mutex_lock(&lock);
  int error = text_return(shown, buffer, &size);
  pthread_mutex_unlock(&lock);
  return error;
}
