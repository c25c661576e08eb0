# The programs that `gyre bench` runs. docs/benchmarking.md says how to run them alone.
bench_dir = get_option('libexecdir') / 'gyre'
bench_build_dir = meson.current_build_dir()
bench_include = include_directories('common')
bench_common = declare_dependency(
  link_with: static_library('bench-common',
    'common/files.c',
    'common/histogram.c',
    'common/meter.c',
    'common/program.c',
    'common/server.c',
    'common/timers.c',
  ),
  include_directories: bench_include,
  dependencies: threads,
)

# A row {SYS_read, "read"} for each syscall that the system's headers name.
syscall_macros = custom_target(
  input: 'measure/syscall_numbers.h',
  output: 'syscall_macros.txt',
  command: [
    cc.cmd_array(), get_option('c_args'), platform_args, '-D_GNU_SOURCE',
    '-E', '-dM', '@INPUT@', '-o', '@OUTPUT@',
  ],
)
syscall_names = custom_target(
  input: [files('measure/syscall_names.sed'), syscall_macros],
  output: 'syscall_names.inc',
  command: [find_program('sed'), '-n', '-f', '@INPUT@'],
  capture: true,
)

bench_programs = {
  'measure': [
    files(
      'common/ring.c',
      'measure/load.c',
      'measure/main.c',
      'measure/requests.c',
      'measure/subject.c',
      'measure/syscalls.c',
      'measure/transport_epoll.c',
      'measure/transport_ring.c',
    ),
    [liburing, declare_dependency(sources: syscall_names)],
  ],
  # Linked against the system's libuv.so.1, which a preload of either library replaces.
  'bench-uv': [
    files('uv/files.c', 'uv/loop.c', 'uv/main.c', 'uv/servers.c', 'uv/threads.c'),
    [libuv, dl, declare_dependency(compile_args: '-fplt', link_args: '-Wl,-z,lazy')],
  ],
  'bench-native': [
    files('native.c'),
    [declare_dependency(link_with: core_parts, include_directories: public_include), core_link_deps],
  ],
  'bench-bare': [files('others/bare.c'), []],
  'bench-liburing': [files('common/ring.c', 'others/liburing.c'), liburing],
}

libev = cc.find_library('ev', has_headers: 'ev.h', required: false)
if libev.found()
  bench_programs += {'bench-libev': [files('others/libev.c'), libev]}
endif
libevent = dependency('libevent_core', required: false)
if libevent.found()
  bench_programs += {'bench-libevent': [files('others/libevent.c'), libevent]}
endif

bench_targets = []
foreach name, parts : bench_programs
  bench_targets += executable(name, parts[0],
    dependencies: [bench_common, parts[1]],
    install: true,
    install_dir: bench_dir,
  )
endforeach

bench_targets += import('fs').copyfile('node.js', install: true, install_dir: bench_dir)
