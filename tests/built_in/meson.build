# Debian 12 calls it libuv_a.a. A libuv that pkg-config finds elsewhere may come without one.
static_libuv = ''
foreach name : ['libuv_a.a', 'libuv.a']
  if import('fs').exists(libuv.get_variable('libdir') / name)
    static_libuv = libuv.get_variable('libdir') / name
  endif
endforeach
if static_libuv == ''
  warning('libuv has no static library, so replacing a built-in copy is not tested')
  subdir_done()
endif

# As Node.js links it. A flaw's definition comes first, and wins.
exported = [
  '-Wl,--export-dynamic,--allow-multiple-definition',
  '-Wl,--whole-archive', static_libuv, '-Wl,--no-whole-archive',
]
# name: [what flaws.c adds, how it is linked]
builds = {
  'static': [[], [static_libuv, '-pie']],
  'static-fixed': [[], [static_libuv, '-no-pie']],
  'static-with-version': [['OTHER_VERSION'], [static_libuv]],
  'static-stripped': [[], [static_libuv, '-s']],
  'partly-exported': [['NODE'], [static_libuv, '-s', '-Wl,--export-dynamic,-u,uv_version']],
  'exported': [[], exported],
  'node': [['NODE'], exported + ['-no-pie']],
  'node-stripped': [['NODE'], exported + ['-pie', '-s']],
  'other-version': [['NODE', 'OTHER_VERSION'], exported],
  'unknown-function': [['NODE', 'UNKNOWN_FUNCTION'], exported],
  'inlined': [['NODE', 'INLINED'], exported + ['-Wl,--wrap=uv_buf_init']],
  'merged': [['NODE'], exported + ['-Wl,--defsym=first_field=uv_handle_get_data']],
}
if host_machine.cpu_family() == 'x86_64'
  builds += {'no-room': [['NODE', 'NO_ROOM'], exported]}
endif

built_in_program = static_library('program', 'program.c', dependencies: uv_headers)
built_in_programs = [shared_module('earlier', 'earlier.c', dependencies: dl, override_options: 'b_sanitize=none')]
foreach name, build : builds
  flaws = []
  foreach flaw : build[0]
    flaws += '-D' + flaw
  endforeach
  built_in_programs += executable(name, 'flaws.c',
    c_args: flaws + ['-fPIE'],
    link_whole: built_in_program,
    link_args: build[1],
    dependencies: [uv_headers, threads, dl, cc.find_library('rt'), cc.find_library('util')],
  )
endforeach

foreach backend : ['io_uring', 'epoll']
  test('built-in', find_program('replace'),
    args: [gyre_command, drop_in, meson.current_build_dir(), backend],
    depends: built_in_programs, suite: backend, timeout: 300,
  )
endforeach

if get_option('b_sanitize') == 'none' and cc.has_link_argument('-fsanitize=address')
  test('sanitized-child', find_program('sanitized'),
    args: [gyre_command, drop_in, executable('sanitized-child', 'sanitized.c',
      c_args: '-fsanitize=address', link_args: '-fsanitize=address',
    )],
    suite: 'cli',
  )
endif
test('reach', find_program('reach'),
  args: [gyre_command, drop_in, meson.current_build_dir()],
  depends: built_in_programs, suite: 'cli', timeout: 300,
)
