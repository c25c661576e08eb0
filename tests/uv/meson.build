foreach name : [
  'smoke',
]
  uv_tests += [['uv-' + name, executable(name, name + '.c', dependencies: uv_fixture)]]
endforeach
