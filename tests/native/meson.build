foreach name : [
  'builtin_multishot',
  'smoke',
]
  native_tests += [['native-' + name, executable(name, name + '.c', dependencies: native_fixture)]]
endforeach
