watch_syncs = shared_module('watch_syncs', 'watch_syncs.c', name_prefix: '')

example_tests = {
  'kv_server': [kv_server],
  'kv_log': [kv_server, watch_syncs],
  'kv_kills': [kv_server, watch_syncs, '6'],
  'small': [file_copy, loop_per_core],
}
foreach backend : ['io_uring', 'epoll', 'shuffle', 'poll']
  foreach name, arguments : example_tests
    test('examples-' + name, find_program(name),
      args: arguments,
      env: {'GYRE_BACKEND': backend == 'poll' ? poll_backend.full_path() : backend},
      depends: poll_backend, suite: backend, timeout: 300,
    )
  endforeach
endforeach
