native_tools = declare_dependency(
  link_with: static_library('native-tools', 'tools.c', 'tools_fd.c',
    include_directories: support_include,
    dependencies: [cmocka, gyre_dep],
  ),
  dependencies: native_fixture,
)

# First, so that `gyre check` begins with it.
native_tests += [['native-contract',
  executable('contract', 'contract.c', dependencies: native_tools, kwargs: native_install),
]]

foreach name : [
  'builtin_multishot',
  'builtin_shuffle',
  'timing',
]
  program = executable(name, name + '.c', dependencies: native_fixture,
    kwargs: name.startswith('builtin_') ? {} : native_install,
  )
  native_tests += [['native-' + name, program]]
endforeach

foreach name : [
  'async',
  'builtin_calls',
  'builtin_closed_rings',
  'builtin_hand_off',
  'builtin_held_sends',
  'builtin_move',
  'builtin_sandbox',
  'builtin_select',
  'builtin_sendfile',
  'builtin_slow_disk',
  'builtin_virtual_time',
  'builtin_virtual_transfers',
  'builtin_zero_copy',
  'cancel',
  'channels',
  'crowds',
  'datagram_batches',
  'datagram_queue',
  'datagram_waits',
  'embed',
  'fork',
  'hazard_transfer',
  'hazard_watch',
  'hooks',
  'hosts',
  'loops',
  'misuse',
  'multishot',
  'phases',
  'pool',
  'process',
  'sendfile',
  'sends',
  'signals',
  'sockets',
  'splice',
  'stress',
  'timers',
  'unwind',
  'watch',
  'watchers',
  'zero_copy',
]
  program = executable(name, name + '.c', dependencies: native_tools,
    kwargs: name.startswith('builtin_') ? {} : native_install,
  )
  native_tests += [['native-' + name, program]]
endforeach

native_tests += [['native-builtin_example', executable('builtin_example', 'builtin_example.c',
  c_args: '-DEPOLL_PORT="@0@"'.format(epoll_port.full_path()),
  link_depends: epoll_port,
  dependencies: native_tools,
)]]

foreach name : [
  'builtin_file_route',
  'builtin_operations',
  'caches',
  'chains',
  'deadlines',
  'file_changes',
  'files',
  'hazards_files',
  'streams',
]
  program = executable(name, name + '.c', link_with: files_support, dependencies: native_tools,
    link_whole: {'caches': quiet_machine, 'hazards_files': file_hazards}.get(name, []),
    kwargs: name.startswith('builtin_') ? {} : native_install,
  )
  native_tests += [['native-' + name, program]]
endforeach
