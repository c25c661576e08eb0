/* The build lists the SYS_ macros of this header, to name the syscalls that are counted. */
#include <sys/syscall.h>

/* Gyre calls it, and headers from before Linux 6.5 lack it. */
#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif
