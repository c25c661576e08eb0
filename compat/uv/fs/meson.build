uv_sources += files(
  'api.c',
  'calls.c',
  'changes.c',
  'copy.c',
  'directory.c',
  'event.c',
  'poll.c',
  'request.c',
  'submit.c',
)
