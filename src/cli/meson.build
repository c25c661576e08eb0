cli_sources = files(
  'builtin_uv.c',
  'check.c',
  'launch.c',
  'main.c',
  'paths.c',
  'probe.c',
  'run.c',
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
