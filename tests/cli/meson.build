test('launcher', find_program('launcher'), args: gyre_command, depends: drop_in, suite: 'cli', timeout: 300)

foreach name : ['bench', 'compare', 'results']
  test(name, find_program(name),
    args: [gyre_command, bench_build_dir, reference],
    depends: [drop_in, bench_targets], suite: 'cli', timeout: 600,
  )
endforeach

test('http-load', find_program('../http-load'),
  args: [meson.project_build_root(), '2'],
  depends: [gyre_command, drop_in, bench_targets], suite: 'cli', timeout: 300, is_parallel: false,
)
