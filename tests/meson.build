cmocka = dependency('cmocka', required: not meson.is_subproject())
if not cmocka.found()
  subdir_done()
endif

support_include = include_directories('support')
support = static_library('support', 'support/runner.c', 'support/system.c', dependencies: cmocka)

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

# Each folder adds [name, executable] pairs. They run on every backend, from the same binary.
native_tests = []
uv_tests = []
subdir('native')
subdir('uv')
subdir('cmake')

foreach backend : ['io_uring', 'epoll']
  foreach entry : native_tests + uv_tests
    test(entry[0], entry[1], env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 300)
  endforeach
endforeach

# The same tests on real libuv prove the tests.
on_libuv = find_program('on-libuv')
reference = get_option('reference_libuv')
if reference == ''
  reference = libuv.get_variable('libdir') / 'libuv.so.1'
endif
foreach entry : uv_tests
  test(entry[0], on_libuv, args: [reference, entry[1]], suite: 'libuv', timeout: 300)
endforeach

foreach backend : ['io_uring', 'epoll']
  test('examples', find_program('examples'),
    args: examples_dir, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 300,
  )
endforeach

subdir('cli')
subdir('scale')
