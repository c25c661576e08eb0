test('launcher', find_program('launcher'), args: gyre_command, depends: drop_in, suite: 'cli', timeout: 300)

if has_benchmarks
  foreach name : ['bench', 'compare', 'compare-http', 'latency', 'results', 'subjects']
    test(name, find_program(name),
      args: [gyre_command, bench_build_dir, reference],
      depends: [drop_in, bench_targets, poll_backend, file_copy], suite: 'cli', timeout: 600,
    )
  endforeach

  test('http-load', find_program('../http-load'),
    args: [meson.project_build_root(), '2'],
    depends: [gyre_command, drop_in, bench_targets], suite: 'cli', timeout: 300, is_parallel: false,
  )
endif

test('replay', find_program('../simulation/replay'), args: gyre_command, depends: drop_in, suite: 'cli', timeout: 300)

observed = executable('observed', 'observed.c', dependencies: gyre_uv_dep, export_dynamic: true)
test('observe', find_program('observe'), args: [gyre_command, observed], suite: 'cli', timeout: 300)
recorded = executable('recorded', 'recorded.c', dependencies: gyre_uv_dep, export_dynamic: true)
test('recorder', find_program('recorder'), args: [gyre_command, recorded], suite: 'cli', timeout: 300)
test('full-disk', find_program('full-disk'), args: [gyre_command, observed], suite: 'cli', timeout: 300)

broken_backend = shared_module('broken', 'broken_backend.c', include_directories: public_include)
lenient_backends = []
foreach name, flags : {'lenient': [], 'lenient-required-only': ['-DREQUIRED_ONLY']}
  lenient_backends += shared_module(name, 'lenient_backend.c',
    c_args: flags, include_directories: public_include,
  )
endforeach
test('check', find_program('check'),
  args: [gyre_command, poll_backend, broken_backend, lenient_backends],
  depends: conformance_programs, suite: 'cli', timeout: 300,
)

watched = executable('watched', 'watched.c',
  include_directories: support_include, link_with: support,
  dependencies: [gyre_uv_dep, gyre_dep, cmocka],
)
foreach backend : ['io_uring', 'epoll']
  test('live-stats', find_program('live-stats'),
    args: [gyre_command, watched, reference], env: {'WATCHED_BACKEND': backend}, suite: backend, timeout: 300,
  )
endforeach
