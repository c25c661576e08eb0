/* Which mounts answer from memory. A file server or a FUSE daemon can make any call block. */
#ifndef GYRE_MOUNTS_H
#define GYRE_MOUNTS_H

#include <stdbool.h>
#include <sys/stat.h>

/* Linux 6.8: an id that is never reused. Older kernels answer with STATX_MNT_ID instead. */
#define MOUNT_ID_MASK 0x4000U

/* `about` describes `path` from `fd`, and was asked for with MOUNT_ID_MASK. */
bool mount_is_local(int fd, const char *path, const struct statx *about);

#endif
