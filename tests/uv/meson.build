foreach name : [
  'ipc',
  'process',
  'public_fields',
  'signal',
  'smoke',
  'tty',
  'udp',
]
  program = executable(name, name + '.c', dependencies: uv_fixture,
    kwargs: uv_install,
  )
  uv_tests += [['uv-' + name, program]]
endforeach
