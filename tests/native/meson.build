foreach name : [
  'builtin_multishot',
  'smoke',
]
  program = executable(name, name + '.c', dependencies: native_fixture,
    kwargs: name.startswith('builtin_') ? {} : native_install,
  )
  native_tests += [['native-' + name, program]]
endforeach
