uv_include = include_directories('.')

uv_sources = files(
  'accessors.c',
  'async.c',
  'describe.c',
  'dns.c',
  'fd.c',
  'handle.c',
  'hook.c',
  'loop.c',
  'pipe.c',
  'poll.c',
  'preload.c',
  'random.c',
  'process.c',
  'process_child.c',
  'process_needs_fork.c',
  'process_start.c',
  'replaced.c',
  'signal.c',
  'signal_handler.c',
  'stream.c',
  'stream_accept.c',
  'stream_read.c',
  'stream_write.c',
  'tcp.c',
  'timer.c',
  'tree.c',
  'tty.c',
  'udp.c',
  'udp_batch.c',
  'udp_options.c',
  'udp_recv.c',
  'udp_send.c',
  'work.c',
)
subdir('built_in')
subdir('fs')
subdir('os')

# The core and liburing are linked in, so that a preload brings one file and exports only libuv's
# names. Each further library would slow the start of every process that inherits the preload.
static_liburing = dependency('liburing', static: true).partial_dependency(link_args: true, links: true)
drop_in_link_args = [
  '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  '-Wl,-Bsymbolic-functions',
]
drop_in = shared_library('uv', uv_sources,
  soversion: '1',
  include_directories: [public_include, uv_include],
  link_with: core_parts,
  dependencies: [uv_headers, threads, dl, static_liburing],
  gnu_symbol_visibility: 'hidden',
  link_args: drop_in_link_args,
  link_depends: 'exports.map',
  install: true,
  install_dir: get_option('libdir') / 'gyre',
)

# A name that only the drop-in has, for `-lgyre-uv` and for preloading from a path with spaces.
drop_in_alias = 'libgyre-uv.so'
custom_target(drop_in_alias,
  output: drop_in_alias,
  command: ['ln', '-sf', 'libuv.so.1', '@OUTPUT@'],
  depends: drop_in,
  build_by_default: true,
)
install_symlink(drop_in_alias, pointing_to: 'libuv.so.1', install_dir: get_option('libdir') / 'gyre')
