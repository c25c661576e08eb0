uv_sources += files(
  'api.c',
  'calls.c',
  'copy.c',
  'directory.c',
  'event.c',
  'poll.c',
  'request.c',
  'submit.c',
)
