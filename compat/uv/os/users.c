/* Entries of the user and group databases. */
#include "alloc.h"
#include "fd.h"

#include <grp.h>
#include <string.h>

enum { FIRST_GUESS_BYTES = 2048 };

/* Looks up `id` with `scratch` as libc's working space, and copies the entry out. */
typedef int (*fetch_fn)(uid_t id, char *scratch, size_t size, void *entry);

static int fetch_with_room(fetch_fn fetch, uid_t id, void *entry) {
  if (!entry)
    return UV_EINVAL;
  int error = UV_ERANGE;
  for (size_t size = FIRST_GUESS_BYTES; error == UV_ERANGE; size *= 2) {
    char *scratch = mem_alloc(size);
    if (!scratch)
      return UV_ENOMEM;
    do
      error = fetch(id, scratch, size, entry);
    while (error == UV_EINTR);
    mem_free(scratch);
  }
  return error;
}

/* Copies `text` to *space, and moves that past the copy. */
static char *pack(char **space, const char *text) {
  char *copy = *space;
  *space = stpcpy(copy, text) + 1;
  return copy;
}

static int fetch_user(uid_t id, char *scratch, size_t size, void *entry) {
  struct passwd user;
  struct passwd *found;
  int error = getpwuid_r(id, &user, scratch, size, &found);
  if (!found)
    return error ? -error : UV_ENOENT;
  char *space = mem_alloc(strlen(user.pw_name) + strlen(user.pw_dir) + strlen(user.pw_shell) + 3);
  if (!space)
    return UV_ENOMEM;
  uv_passwd_t *copy = entry;
  copy->username = pack(&space, user.pw_name);
  copy->homedir = pack(&space, user.pw_dir);
  copy->shell = pack(&space, user.pw_shell);
  copy->uid = user.pw_uid;
  copy->gid = user.pw_gid;
  return 0;
}

static int fetch_group(uid_t id, char *scratch, size_t size, void *entry) {
  struct group group;
  struct group *found;
  int error = getgrgid_r(id, &group, scratch, size, &found);
  if (!found)
    return error ? -error : UV_ENOENT;
  size_t count = 0;
  size_t text_bytes = strlen(group.gr_name) + 1;
  for (; group.gr_mem[count]; count++)
    text_bytes += strlen(group.gr_mem[count]) + 1;
  char **members = mem_alloc((count + 1) * sizeof *members + text_bytes);
  if (!members)
    return UV_ENOMEM;
  char *space = (char *)&members[count + 1];
  for (size_t i = 0; i < count; i++)
    members[i] = pack(&space, group.gr_mem[i]);
  members[count] = NULL;
  *(uv_group_t *)entry = (uv_group_t){pack(&space, group.gr_name), group.gr_gid, members};
  return 0;
}

int uv_os_get_passwd(uv_passwd_t *pwd) {
  return uv_os_get_passwd2(pwd, geteuid());
}

int uv_os_get_passwd2(uv_passwd_t *pwd, uv_uid_t uid) {
  return fetch_with_room(fetch_user, uid, pwd);
}

void uv_os_free_passwd(uv_passwd_t *pwd) {
  if (!pwd)
    return;
  mem_free(pwd->username);
  pwd->username = pwd->homedir = pwd->shell = NULL;
}

int uv_os_get_group(uv_group_t *grp, uv_uid_t gid) {
  return fetch_with_room(fetch_group, gid, grp);
}

void uv_os_free_group(uv_group_t *grp) {
  if (!grp)
    return;
  mem_free(grp->members);
  grp->members = NULL;
  grp->groupname = NULL;
}
