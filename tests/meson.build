# Before glibc 2.34, these are libraries of their own.
cmocka = declare_dependency(
  dependencies: [cmocka, threads, dl, cc.find_library('rt'), cc.find_library('util')],
)

support_include = include_directories('support')
support = static_library('support',
  'support/assertions.c', 'support/rules.c', 'support/runner.c', 'support/system.c',
  c_args: get_option('b_coverage') ? ['-DWITH_COVERAGE'] : [],
  dependencies: cmocka,
)
files_support = static_library('files-support', 'support/files.c', dependencies: cmocka)
quiet_machine = static_library('quiet-machine', 'support/quiet_machine.c', dependencies: cmocka)
file_hazards = static_library('file-hazards', 'support/file_hazards.c', dependencies: cmocka)

native_fixture = declare_dependency(
  link_whole: static_library('native-fixture', 'support/native.c',
    dependencies: [cmocka, gyre_dep],
  ),
  link_with: support,
  include_directories: support_include,
  dependencies: [cmocka, gyre_dep, threads],
)

# Linked against the drop-in. Preloading another libuv.so.1 replaces it.
# Symbols bind lazily, as an older libuv lacks some.
uv_fixture = declare_dependency(
  link_whole: static_library('uv-fixture', 'support/libuv.c',
    include_directories: uv_include,
    c_args: '-fplt',
    dependencies: [cmocka, uv_headers],
  ),
  link_with: [support, drop_in],
  include_directories: [support_include, uv_include],
  compile_args: '-fplt',
  link_args: ['-Wl,-z,lazy', '-Wl,--enable-new-dtags'],
  dependencies: [cmocka, uv_headers, threads, dl],
)

# How a folder's programs are installed. They find the libraries wherever the prefix is moved.
check_dir = get_option('libexecdir') / 'gyre/check'
libdir_from_check = get_option('prefix') / get_option('libdir')
if not get_option('libexecdir').startswith('/') and not get_option('libdir').startswith('/')
  libdir_from_check = '$ORIGIN/..'
  foreach part : check_dir.split('/')
    libdir_from_check = libdir_from_check / '..'
  endforeach
  libdir_from_check = libdir_from_check / get_option('libdir')
endif
check_rpath = libdir_from_check / 'gyre' + ':' + libdir_from_check
native_install = {'install': true, 'install_dir': check_dir / 'native', 'install_rpath': check_rpath}
uv_install = native_install + {'install_dir': check_dir / 'uv'}

# Each folder adds [name, executable] pairs. They run on every backend, from the same binary.
native_tests = []
uv_tests = []
subdir('native')
subdir('uv')
subdir('cmake')
subdir('faults')
subdir('load')
subdir('fuzz')

foreach backend : ['io_uring', 'epoll']
  foreach entry : native_tests + uv_tests
    test(entry[0], entry[1], env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 300)
  endforeach
endforeach

# The conformance suite: all but the programs about the built-in backends. `gyre check` reads the list.
conformance = []
conformance_programs = []
foreach entry : native_tests + uv_tests
  if not entry[1].name().startswith('builtin_')
    if entry[0] != 'native-example' # it runs a program of the build folder
      conformance_programs += entry[1]
      conformance += entry[0].split('-')[0] / entry[1].name()
    endif
    test(entry[0], entry[1], env: {'GYRE_BACKEND': 'shuffle'}, suite: 'shuffle', timeout: 300)
    test(entry[0], entry[1],
      env: {'GYRE_BACKEND': poll_backend.full_path(), 'GYRE_TEST_BACKEND_NAME': 'poll'},
      depends: poll_backend, suite: 'poll', timeout: 300,
    )
  endif
endforeach
configure_file(input: 'programs.in', output: 'programs',
  configuration: {'PROGRAMS': '\n'.join(conformance)},
  install_dir: check_dir,
)

# The same tests on real libuv prove the tests.
on_libuv = find_program('on-libuv')
reference = get_option('reference_libuv')
if reference == ''
  reference = libuv.get_variable('libdir') / 'libuv.so.1'
endif
foreach entry : uv_tests
  test(entry[0], on_libuv, args: [reference, entry[1]], suite: 'libuv', timeout: 300)
endforeach

test('layers', find_program('layers'), args: core_parts, suite: 'drop-in')
test('links', find_program('links'),
  args: [meson.project_source_root(), files('../packaging/gyre.1', '../include/gyre.h')],
  suite: 'drop-in',
)

subdir('built_in')
subdir('cli')
subdir('examples')
subdir('scale')

subdir('differential')
