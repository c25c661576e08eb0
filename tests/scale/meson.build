scale_programs = {
  'counts': executable('counts', 'counts.c', dependencies: [uv_fixture, gyre_dep]),
  'idle': executable('idle', 'idle.c', dependencies: native_fixture),
  'soak': executable('soak', 'soak.c', 'servers.c', dependencies: [uv_fixture, gyre_dep]),
}
foreach backend : ['io_uring', 'epoll']
  foreach name, program : scale_programs
    test('scale-' + name, program, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 900)
  endforeach
endforeach

# scripts/hook-cost and scripts/stat-cost run these.
executable('stat_cost', 'stat_cost.c', dependencies: [uv_headers, dl])
executable('hook_cost', 'hook_cost.c', dependencies: gyre_dep)
