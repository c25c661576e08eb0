kv_server = executable('kv_server',
  'kv_server/client.c', 'kv_server/commands.c', 'kv_server/log.c', 'kv_server/main.c',
  'kv_server/protocol.c', 'kv_server/replay.c', 'kv_server/store.c',
  dependencies: gyre_dep,
)
file_copy = executable('file_copy', 'file_copy.c', dependencies: gyre_dep)
loop_per_core = executable('loop_per_core', 'loop_per_core.c', dependencies: [gyre_dep, threads])
proxy = executable('proxy', 'proxy.c', dependencies: gyre_dep)
epoll_port = executable('epoll_port', 'epoll_port.c', dependencies: gyre_dep)

# Like any backend from outside, it takes only the public headers from Gyre.
poll_backend = shared_module('poll', 'poll_backend/poll.c',
  name_prefix: '',
  include_directories: public_include,
)
