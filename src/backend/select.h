/* The built-in backends, and the choice among them. */
#ifndef GYRE_SELECT_H
#define GYRE_SELECT_H

#include <gyre/backend.h>

extern const gyre_backend_type epoll_backend;
extern const gyre_backend_type ring_backend;
extern const gyre_backend_type shuffle_backend;

bool backend_is_auto(const char *name);
int backend_open_type(const gyre_backend_type *type, gyre_host *host, gyre_backend **out);

/* What epoll_ctl says to adding the fd to this epoll backend, which stays as it was. */
int epoll_check_fd(gyre_backend *backend, int fd);

#endif
