foreach name : [
  'ipc',
  'process',
  'signal',
  'smoke',
  'tty',
  'udp',
]
  uv_tests += [['uv-' + name, executable(name, name + '.c', dependencies: uv_fixture)]]
endforeach
