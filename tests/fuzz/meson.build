# `run` builds the fuzzers. Compiling the targets here too keeps them in step with the code.
static_library('fuzz-targets', 'address.c', 'entry.c', 'idna.c', 'proc.c', 'settings.c', 'wtf8.c',
  include_directories: [public_include, uv_include, include_directories('../../src')],
  dependencies: uv_headers,
)
