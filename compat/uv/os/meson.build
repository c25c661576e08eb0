uv_sources += files(
  'alloc.c',
  'version.c',
)
