/* Words for what the loop does: phases, callbacks, functions and timeouts. */
#include "observer.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *phase_name(gyre_phase phase) {
  static const char *const names[PHASE_COUNT] = {"timers", "pending", "idle", "prepare",
                                                 "poll",   "check",   "close"};
  return names[phase];
}

#define DESCRIPTION(type)                                                                          \
  ((gyre_description){#type, (gyre_function)((const type *)source)->callback, NULL, -1, 0})

static void describe_as(gyre_loop *loop, const gyre_source *source, enum source_kind kind,
                        gyre_description *out) {
  switch (kind) {
  case SOURCE_TIMER:
    *out = DESCRIPTION(gyre_timer);
    break;
  case SOURCE_HOOK:
    *out = DESCRIPTION(gyre_hook);
    break;
  case SOURCE_ASYNC:
    *out = DESCRIPTION(gyre_async);
    break;
  case SOURCE_WATCHER:
    *out = DESCRIPTION(gyre_watcher);
    out->fd = ((const gyre_watcher *)source)->fd;
    out->result = source->value;
    break;
  case SOURCE_OP:
    loop->observe.describe_op((const gyre_op *)source, out);
    break;
  case SOURCE_JOB:
    *out = DESCRIPTION(gyre_job);
    out->result = source->value;
  }
  if (loop->observe.describer)
    loop->observe.describer(source, out);
}

void describe_source(gyre_loop *loop, const gyre_source *source, gyre_description *out) {
  describe_as(loop, source, (enum source_kind)source->kind, out);
}

void describe_job(const gyre_job *job, gyre_description *out) {
  describe_as(job->loop, &job->source, SOURCE_JOB, out);
}

/* A program with C++ names has their demangler loaded. */
static void demangle(char name[SYMBOL_SIZE], const char *symbol) {
  char *(*demangler)(const char *, char *, size_t *, int *) =
      strncmp(symbol, "_Z", 2) == 0 ? dlsym(RTLD_DEFAULT, "__cxa_demangle") : NULL;
  int status = 0;
  char *plain = demangler ? demangler(symbol, NULL, NULL, &status) : NULL;
  snprintf(name, SYMBOL_SIZE, "%s", plain ? plain : symbol);
  free(plain);
}

/* A program that is not position-independent runs at the addresses in its file. */
static uintptr_t load_offset(const Dl_info *about) {
  const Elf64_Ehdr *header = about->dli_fbase;
  return header->e_type == ET_EXEC ? 0 : (uintptr_t)header;
}

/* A function that is not exported gets the file and offset that addr2line takes. */
static void look_up(char name[SYMBOL_SIZE], gyre_function function) {
  Dl_info about;
  if (!dladdr((void *)function, &about))
    snprintf(name, SYMBOL_SIZE, "%p", (void *)function);
  else if (about.dli_sname && about.dli_saddr == (void *)function)
    demangle(name, about.dli_sname);
  else
    snprintf(name, SYMBOL_SIZE, "%s+%#zx", basename(about.dli_fname),
             (size_t)((uintptr_t)function - load_offset(&about)));
}

/* dladdr walks a whole symbol table, so its answers are kept. */
const char *cached_symbol_name(struct symbol cache[SYMBOLS_CACHED], gyre_function function) {
  enum { PROBES = 8 };
  size_t home = (size_t)((uintptr_t)function * 0x9e3779b97f4a7c15U >> 32);
  struct symbol *symbol = NULL;
  for (size_t i = 0; i < PROBES; i++) {
    symbol = &cache[(home + i) % SYMBOLS_CACHED];
    if (symbol->function == function)
      return symbol->name;
    if (!symbol->function)
      break;
  }
  symbol->function = function;
  look_up(symbol->name, function);
  return symbol->name;
}

const char *symbol_name(struct observer *observer, gyre_function function) {
  return cached_symbol_name(observer->symbols, function);
}

const char *timeout_reason(const gyre_loop *loop, int64_t timeout_ns, bool may_wait) {
  if (timeout_ns != 0)
    return timeout_ns < 0 ? "no timer" : "next timer";
  if (loop->run.stopping)
    return "stopping";
  if (!gyre_list_empty(&loop->run.pending))
    return "pending callbacks";
  if (!gyre_list_empty(&loop->run.idle))
    return "idle hooks";
  if (!gyre_list_empty(&loop->run.closing))
    return "close callbacks";
  if (loop->references == 0)
    return "nothing to wait for";
  if (!may_wait)
    return "run mode";
  return has_ready(loop) ? "events are ready" : "timer is due";
}
