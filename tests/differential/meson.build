# Random libuv programs, on real libuv and on each backend. It skips unless `reference` is 1.52.
uv_order = shared_module('uv-order', 'uv_order.c', name_prefix: '', dependencies: gyre_dep)
uv_programs = executable('uv-programs',
  'uv_arguments.c', 'uv_files.c', 'uv_limits.c', 'uv_peer.c', 'uv_poll.c', 'uv_process.c',
  'uv_program.c', 'uv_simple.c', 'uv_stream.c', 'uv_system.c', 'uv_threads.c', 'uv_trace.c',
  'uv_udp.c', 'uv_work.c', 'uv_world.c',
  include_directories: uv_include,
  c_args: '-fplt',
  link_with: drop_in,
  link_args: '-Wl,-z,lazy',
  export_dynamic: true,
  override_options: ['optimization=2'],
  dependencies: [uv_headers, liburing.partial_dependency(compile_args: true), dl],
)
test('uv-programs', find_program('uv_compare.py'),
  args: [meson.current_build_dir(), reference, '--count', '2000'],
  depends: [uv_order, uv_programs],
  suite: 'differential',
  timeout: 300,
)

# Random programs on the watch layer and on the kernel's epoll.
watch_programs = executable('watch-programs', 'watch.c', 'watch_world.c', dependencies: gyre_dep)
foreach backend : ['io_uring', 'epoll']
  test('watch-programs', watch_programs,
    args: '2000', env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 300,
  )
endforeach
