# The programs export libc's names, which is how the library comes to call theirs.
fault_sources = files('inject.c', 'trial.c')
fault_programs = {
  'faults-native': executable('native', fault_sources, 'native.c',
    include_directories: support_include,
    link_with: support,
    dependencies: [cmocka, gyre_dep, dl],
    export_dynamic: true,
  ),
  'faults-drop-in': executable('drop-in', fault_sources,
    'drop_in.c', 'drop_in_files.c', 'drop_in_sockets.c', 'drop_in_system.c',
    include_directories: [support_include, public_include, uv_include],
    link_with: [support, drop_in],
    dependencies: [cmocka, uv_headers, dl],
    export_dynamic: true,
  ),
}

foreach backend : ['io_uring', 'epoll']
  foreach name, program : fault_programs
    test(name, program, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 600)
  endforeach
endforeach
