project('gyre', 'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
subdir('platform')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGYRE_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wold-style-definition',
    '-Werror=switch', '-Wwrite-strings', '-Wformat=2', '-Wundef', '-Wvla', '-Wno-missing-field-initializers',
    '-fno-strict-aliasing', '-fno-plt', '-fno-semantic-interposition',
  ),
  language: 'c',
)

public_include = include_directories('include')
threads = dependency('threads')
dl = dependency('dl')
liburing = dependency('liburing', version: '>= 2.3')
# Only its headers go into the drop-in. Tests and benchmarks also link the library, to compare.
libuv = dependency('libuv', version: '>= 1.44')
uv_headers = libuv.partial_dependency(compile_args: true, includes: true)

subdir('src')
subdir('compat')

libgyre = shared_library('gyre', watch_sources,
  version: meson.project_version(),
  include_directories: public_include,
  link_whole: core_parts,
  dependencies: core_link_deps,
  gnu_symbol_visibility: 'hidden',
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'src/gyre.map',
    '-Wl,-Bsymbolic-functions',
  ],
  link_depends: 'src/gyre.map',
  install: true,
)
gyre_dep = declare_dependency(link_with: libgyre, include_directories: public_include)
gyre_uv_dep = declare_dependency(
  link_with: drop_in,
  include_directories: public_include,
  dependencies: uv_headers,
)
meson.override_dependency('gyre', gyre_dep)
meson.override_dependency('gyre-uv', gyre_uv_dep)

# A project that includes Gyre wants the libraries, and not what the rest depends on.
if meson.is_subproject()
  subdir_done()
endif

subdir('packaging')

jansson = dependency('jansson', version: '>= 2.11', required: get_option('benchmarks'))
cmocka = dependency('cmocka', required: get_option('tests'))
has_benchmarks = jansson.found()
has_tests = cmocka.found()
summary({'benchmarks': has_benchmarks, 'tests': has_tests}, bool_yn: true)

if has_benchmarks
  subdir('benchmarks')
endif
subdir('src/cli')
gyre_command = executable('gyre', cli_sources,
  c_args: cli_args,
  include_directories: [public_include, include_directories('src', 'src/cli')],
  link_with: core_parts,
  dependencies: [core_link_deps, cli_deps],
  install: true,
)

subdir('examples')
if has_tests
  subdir('tests')
endif
