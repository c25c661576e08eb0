cli_sources = files(
  'bench/bench.c',
  'bench/catalog.c',
  'bench/chart.c',
  'bench/child.c',
  'bench/report.c',
  'bench/results.c',
  'bench/sample.c',
  'bench/statistics.c',
  'bench/subjects.c',
  'bench/table.c',
  'bench/trial.c',
  'check.c',
  'compare/compare.c',
  'compare/group.c',
  'executable.c',
  'launch.c',
  'lines.c',
  'main.c',
  'options.c',
  'output.c',
  'paths.c',
  'probe.c',
  'reach.c',
  'run.c',
  'stat/process.c',
  'stat/prometheus.c',
  'stat/stat.c',
)
cli_deps = []

# The command finds its files by relative paths, so an installation can be moved.
prefix_from_bindir = get_option('prefix')
if not get_option('bindir').startswith('/')
  prefix_from_bindir = '.'
  foreach part : get_option('bindir').split('/')
    prefix_from_bindir = prefix_from_bindir / '..'
  endforeach
endif

cli_args = [
  '-DLIBDIR_FROM_BINDIR="@0@"'.format(prefix_from_bindir / get_option('libdir')),
  '-DLIBEXECDIR_FROM_BINDIR="@0@"'.format(prefix_from_bindir / get_option('libexecdir')),
  '-DDROP_IN_ALIAS="@0@"'.format(drop_in_alias),
]

# `gyre bench` and `gyre compare`.
cli_deps += [dependency('jansson', version: '>= 2.11'), cc.find_library('m')]
reference_path = get_option('reference_libuv')
cli_args += [
  '-DREFERENCE_LIBUV="@0@"'.format(reference_path == '' ? 'libuv.so.1' : reference_path),
  '-DLIBURING_VERSION="@0@"'.format(liburing.version()),
]
cli_args += libev.found() ? ['-DHAVE_LIBEV'] : []
cli_args += libevent.found() ? ['-DHAVE_LIBEVENT'] : []
