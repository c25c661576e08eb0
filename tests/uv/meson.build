foreach name : [
  'fork_handlers',
  'ipc',
  'process',
  'public_fields',
  'signal',
  'tty',
  'udp',
  'workers',
]
  program = executable(name, name + '.c', dependencies: uv_fixture,
    kwargs: uv_install,
  )
  uv_tests += [['uv-' + name, program]]
  if name == 'process'
    test('uv-process-by-fork', program,
      env: {'GYRE_BACKEND': 'epoll', 'GYRE_OPTIONS': 'forkless_spawn=0'}, suite: 'epoll',
    )
  endif
endforeach

# Some of these stand in for functions of libc, which a preloaded libuv must find too.
foreach name : [
  'dns',
  'dns_exit',
  'os_allocator',
  'os_machine',
  'os_process',
  'os_text',
  'os_threads',
  'random',
]
  program = executable(name, name + '.c', dependencies: uv_fixture, export_dynamic: true,
    kwargs: uv_install,
  )
  uv_tests += [['uv-' + name, program]]
endforeach

foreach name : ['fs', 'fs_order', 'fs_position', 'fs_watch', 'hazards_files']
  program = executable(name, name + '.c', link_with: files_support, dependencies: uv_fixture,
    link_whole: name == 'hazards_files' ? file_hazards : [],
    kwargs: uv_install,
  )
  uv_tests += [['uv-' + name, program]]
endforeach

foreach name : ['fs_direct', 'fs_direct_order', 'fs_direct_process']
  program = executable(name, name + '.c', 'disk_calls.c', link_with: files_support,
    dependencies: uv_fixture, kwargs: uv_install,
  )
  uv_tests += [['uv-' + name, program]]
endforeach

uv_tests += [['uv-builtin_accept_order',
  executable('builtin_accept_order', 'builtin_accept_order.c', dependencies: uv_fixture),
]]

uv_tests += [['uv-builtin_sandbox', executable('builtin_sandbox', 'builtin_sandbox.c',
  link_with: files_support, dependencies: uv_fixture,
)]]

# The loop and its basic handles.
uv_ends = static_library('uv-ends', 'ends.c',
  dependencies: uv_fixture.partial_dependency(compile_args: true, includes: true),
)
foreach name : [
  'arguments',
  'handle',
  'hazards_events',
  'hazards_holding',
  'hazards_idle',
  'limits',
  'loop',
  'many_handles',
  'phases',
  'pipe',
  'poll',
  'stream',
  'tcp',
  'timer',
  'udp_order',
  'work',
]
  program = executable(name, name + '.c', link_with: uv_ends, dependencies: uv_fixture,
    kwargs: uv_install,
  )
  uv_tests += [['uv-' + name, program]]
endforeach

# The setting `fast`.
uv_busy = static_library('uv-busy', 'busy.c',
  dependencies: uv_fixture.partial_dependency(compile_args: true, includes: true),
)
foreach name : ['fast_reads', 'fast_udp', 'fast_writes']
  program = executable(name, name + '.c', link_with: [uv_busy, uv_ends], dependencies: uv_fixture,
    kwargs: uv_install,
  )
  uv_tests += [['uv-' + name, program]]
endforeach
test('uv-builtin_fast',
  executable('builtin_fast', 'builtin_fast.c',
    include_directories: public_include, link_with: [uv_busy, uv_ends], dependencies: uv_fixture,
  ),
  env: {'GYRE_BACKEND': 'io_uring'}, suite: 'io_uring', timeout: 300,
)

# Spawns without a fork, and the libraries that bring it back.
spawn_modules = []
foreach name, flags : {
  'calls_loop_fork': ['-DCALLS', '-fplt'],
  'points_to_loop_fork': ['-DPOINTS'],
  'defines_loop_fork': ['-DDEFINES'],
  'stands_in_for_execvp': ['-DSTANDS_IN'],
}
  spawn_modules += shared_module(name, 'spawn_module.c', name_prefix: '', c_args: flags,
    link_args: '-Wl,-z,lazy', dependencies: uv_headers,
  )
endforeach

# What the drop-in does and libuv does not. Some stand in for functions of libc.
foreach name : [
  'builtin_accepts',
  'builtin_before_exec',
  'builtin_blocked_workers',
  'builtin_cancel_write',
  'builtin_cgroup',
  'builtin_embed',
  'builtin_fs_inline',
  'builtin_overflow',
  'builtin_spawn',
]
  program = executable(name, name + '.c', link_with: [uv_busy, uv_ends, files_support],
    link_whole: name == 'builtin_fs_inline' ? quiet_machine : [],
    dependencies: uv_fixture, export_dynamic: true,
  )
  foreach backend : ['io_uring', 'epoll']
    test('uv-' + name, program,
      env: {'GYRE_BACKEND': backend}, depends: spawn_modules, suite: backend, timeout: 300,
    )
  endforeach
endforeach
