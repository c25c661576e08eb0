load_test = executable('load', 'load.c',
  c_args: [
    '-DDROP_IN="@0@"'.format(drop_in.full_path()),
    '-DEXPORTS="@0@"'.format(meson.current_source_dir() / 'exports.txt'),
  ],
  link_with: support,
  include_directories: support_include,
  dependencies: [cmocka, dl, threads],
)
test('load', load_test, depends: drop_in, suite: 'drop-in')
