cli_sources = files(
  'child.c',
  'executable.c',
  'explore.c',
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
cli_deps = [cc.find_library('m')]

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
  '-DLIBURING_VERSION="@0@"'.format(liburing.version()),
]

if has_benchmarks
  cli_sources += files(
    'bench/backends.c',
    'bench/bench.c',
    'bench/catalog.c',
    'bench/chart.c',
    'bench/chart_lines.c',
    'bench/chart_ratios.c',
    'bench/csv.c',
    'bench/dimensions.c',
    'bench/layout.c',
    'bench/points.c',
    'bench/report.c',
    'bench/results.c',
    'bench/sample.c',
    'bench/statistics.c',
    'bench/subjects.c',
    'bench/summary.c',
    'bench/sweep_table.c',
    'bench/sweeps.c',
    'bench/table.c',
    'bench/text.c',
    'bench/trial.c',
    'compare/compare.c',
    'compare/describe.c',
    'compare/group.c',
    'compare/http_load.c',
    'compare/http_reply.c',
    'compare/http_target.c',
    'compare/options.c',
    'compare/sample.c',
    '../../benchmarks/common/histogram.c',
  )
  cli_deps += jansson
  reference_path = get_option('reference_libuv')
  cli_args += [
    '-DHAVE_BENCHMARKS',
    '-DREFERENCE_LIBUV="@0@"'.format(reference_path == '' ? 'libuv.so.1' : reference_path),
  ]
  cli_args += libev.found() ? ['-DHAVE_LIBEV'] : []
  cli_args += libevent.found() ? ['-DHAVE_LIBEVENT'] : []
endif

if has_tests
  cli_sources += files('check.c')
  cli_args += '-DHAVE_TESTS'
endif
