foreach name : ['echo_server', 'file_copy', 'loop_per_core']
  executable(name, name + '.c', dependencies: [gyre_dep, threads])
endforeach
epoll_port = executable('epoll_port', 'epoll_port.c', dependencies: gyre_dep)
examples_dir = meson.current_build_dir()

# Like any backend from outside, it takes only the public headers from Gyre.
poll_backend = shared_module('poll', 'poll_backend/poll.c',
  name_prefix: '',
  include_directories: public_include,
)
