/* Writes that the program did not ask for, and so must not die of. */
#include "observer.h"

#include <signal.h>

ssize_t write_without_signals(int fd, const char *bytes, size_t length, off_t offset) {
  sigset_t signals, before;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  /* One that the program has blocked and not yet taken is its own. */
  sigset_t pending;
  sigemptyset(&pending);
  if (sigismember(&before, SIGPIPE) || sigismember(&before, SIGXFSZ))
    sigpending(&pending);
  ssize_t result =
      RETRY_SYSCALL(offset < 0 ? write(fd, bytes, length) : pwrite(fd, bytes, length, offset));
  int raised = result == -EPIPE ? SIGPIPE : result == -EFBIG ? SIGXFSZ : 0;
  if (raised && !sigismember(&pending, raised)) {
    sigdelset(&signals, raised == SIGPIPE ? SIGXFSZ : SIGPIPE);
    RETRY_SYSCALL(sigtimedwait(&signals, NULL, &(struct timespec){0}));
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return result;
}
