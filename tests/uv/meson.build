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

# These stand in for functions of libc too.
foreach name : ['builtin_blocked_workers', 'builtin_fs_inline']
  uv_tests += [['uv-' + name, executable(name, name + '.c', link_with: files_support,
    dependencies: uv_fixture, export_dynamic: true,
  )]]
endforeach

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

# What the drop-in does for an embedder, and libuv does not.
uv_embed = executable('builtin_embed', 'builtin_embed.c', link_with: uv_ends, dependencies: uv_fixture)
foreach backend : ['io_uring', 'epoll']
  test('uv-builtin_embed', uv_embed, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 300)
endforeach

test('uv-builtin_cgroup', executable('builtin_cgroup', 'builtin_cgroup.c',
  dependencies: uv_fixture, export_dynamic: true,
), env: {'GYRE_BACKEND': 'epoll'}, suite: 'epoll')

uv_overflow = executable('builtin_overflow', 'builtin_overflow.c', dependencies: uv_fixture)
foreach backend : ['io_uring', 'epoll']
  test('uv-builtin_overflow', uv_overflow, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 300)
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
foreach name : ['builtin_before_exec', 'builtin_spawn']
  program = executable(name, name + '.c', link_with: [uv_busy, uv_ends], dependencies: uv_fixture)
  foreach backend : ['io_uring', 'epoll']
    test('uv-' + name, program,
      env: {'GYRE_BACKEND': backend}, depends: spawn_modules, suite: backend, timeout: 300,
    )
  endforeach
endforeach

# It stands in for the clock.
uv_accepts = executable('builtin_accepts', 'builtin_accepts.c',
  link_with: [uv_busy, uv_ends], dependencies: uv_fixture, export_dynamic: true,
)
foreach backend : ['io_uring', 'epoll']
  test('uv-builtin_accepts', uv_accepts, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 300)
endforeach
