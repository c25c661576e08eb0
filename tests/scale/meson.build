scale_programs = {
  'counts': executable('counts', 'counts.c', dependencies: [uv_fixture, gyre_dep]),
  'soak': executable('soak', 'soak.c', 'servers.c', dependencies: [uv_fixture, gyre_dep]),
}
foreach backend : ['io_uring', 'epoll']
  foreach name, program : scale_programs
    test('scale-' + name, program, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 900)
  endforeach
endforeach

# scripts/hook-cost runs it.
executable('hook_cost', 'hook_cost.c', dependencies: gyre_dep)
