foreach name : [
  'smoke',
]
  native_tests += [['native-' + name, executable(name, name + '.c', dependencies: native_fixture)]]
endforeach
