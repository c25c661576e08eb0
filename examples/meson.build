foreach name : ['echo_server', 'file_copy', 'loop_per_core']
  executable(name, name + '.c', dependencies: [gyre_dep, threads])
endforeach
examples_dir = meson.current_build_dir()
