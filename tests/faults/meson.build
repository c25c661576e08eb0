# The programs export libc's names, which is how the library comes to call theirs.
fault_sources = files('completions.c', 'inject.c', 'trial.c')
fault_deps = [cmocka, dl, liburing.partial_dependency(compile_args: true, includes: true)]
native_faults = {
  'include_directories': support_include,
  'link_with': [support, files_support],
  'dependencies': fault_deps + [gyre_dep],
  'export_dynamic': true,
}
# The drop-in's own objects, with liburing as a shared library, whose functions can be replaced.
open_drop_in = shared_library('uv-with-shared-liburing',
  objects: drop_in.extract_all_objects(recursive: true),
  link_with: core_parts,
  dependencies: [threads, dl, liburing],
  link_args: drop_in_link_args,
)
drop_in_faults = {
  'include_directories': [support_include, public_include, uv_include],
  'link_with': [support, files_support, open_drop_in],
  'dependencies': fault_deps + [uv_headers],
  'export_dynamic': true,
}

fault_programs = {
  'faults-native': executable('native', fault_sources, 'native_loop.c', 'native.c',
    'native_network.c',
    'native_chains.c',
    'native_copyless.c',
    kwargs: native_faults,
  ),
  'faults-drop-in': executable('drop-in', fault_sources,
    'drop_in.c', 'drop_in_files.c', 'drop_in_sockets.c', 'drop_in_system.c',
    kwargs: drop_in_faults,
  ),
}
completion_programs = {
  'faults-native-completions': executable('native-completions', fault_sources,
    'native_loop.c', 'native_completions.c',
    kwargs: native_faults,
  ),
  'faults-drop-in-completions': executable('drop-in-completions', fault_sources,
    'drop_in.c', 'drop_in_completions.c',
    kwargs: drop_in_faults,
  ),
}

foreach backend : ['io_uring', 'epoll']
  foreach name, program : fault_programs + (backend == 'io_uring' ? completion_programs : {})
    test(name, program, env: {'GYRE_BACKEND': backend}, suite: backend, timeout: 600)
  endforeach
endforeach
