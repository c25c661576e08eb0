# Debian's cmake and ctest link libuv, and run every child process through it.
foreach backend : ['io_uring', 'epoll']
  test('cmake', find_program('project'), args: [gyre_command, backend, drop_in], suite: backend,
    timeout: 300,
  )
endforeach
