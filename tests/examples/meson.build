watch_syncs = shared_module('watch_syncs', 'watch_syncs.c', name_prefix: '')

# The blocks of C in the tutorial, in order, are one program. Only its time-out is shortened.
tutorial_source = custom_target('tutorial.c',
  input: '../../docs/api.md',
  output: 'tutorial.c',
  command: ['awk', '''
    /^## /  { in_tutorial = /Tutorial/ }
    /^```/  { in_code = in_tutorial && $0 == "```c"; next }
    in_code { sub(/IDLE_SECONDS = 60/, "IDLE_SECONDS = 1"); print }''', '@INPUT@'],
  capture: true,
)
tutorial = executable('tutorial', tutorial_source,
  c_args: ['-Werror', '-Wno-unused-parameter'],
  dependencies: gyre_dep,
)

example_tests = {
  'kv_server': [kv_server],
  'kv_log': [kv_server, watch_syncs],
  'kv_kills': [kv_server, watch_syncs, '6'],
  'proxy': [proxy],
  'small': [file_copy, loop_per_core],
  'tutorial': [tutorial],
}
foreach backend : ['io_uring', 'epoll', 'shuffle']
  foreach name, arguments : example_tests
    test('examples-' + name, find_program(name),
      args: arguments,
      env: {'GYRE_BACKEND': backend},
      suite: backend, timeout: 300,
    )
  endforeach
endforeach
