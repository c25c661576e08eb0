/* Random bytes from the kernel. */
#include "fd.h"
#include "handle.h"

#include <sys/random.h>

static int fill(char *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = RETRY(getrandom(bytes + done, size - done, 0));
    if (count < 0)
      return (int)count;
    done += (size_t)count;
  }
  return 0;
}

static void run_fill(gyre_job *job) {
  struct random_fill *random = GYRE_CONTAINER_OF(job, struct random_fill, request.job);
  random->status = fill(random->bytes, random->size);
}

static void report_fill(gyre_loop *core, gyre_job *job, int status) {
  (void)core;
  struct random_fill *random = GYRE_CONTAINER_OF(job, struct random_fill, request.job);
  request_end(random->loop);
  random->callback((uv_random_t *)random, status ? status : random->status, random->bytes,
                   random->size);
}
SERVES_REQUEST(report_fill);

int uv_random(uv_loop_t *loop, uv_random_t *req, void *buf, size_t buflen, unsigned flags,
              uv_random_cb cb) {
  if (buflen > INT32_MAX)
    return UV_E2BIG;
  if (flags)
    return UV_EINVAL;
  if (!cb)
    return fill(buf, buflen);
  struct random_fill *random = random_fill_of(req);
  request_init(&random->request, UV_RANDOM);
  random->loop = loop;
  random->callback = cb;
  random->bytes = buf;
  random->size = buflen;
  return request_submit(loop, &random->request, GYRE_JOB_KIND(KIND_RANDOM), run_fill, report_fill);
}
