# The static library is one object whose internal names are local, so none can clash with a program's.
gyre_objects = [libgyre.extract_all_objects(recursive: true)]
foreach part : core_parts
  gyre_objects += part.extract_all_objects(recursive: true)
endforeach
joined = custom_target('joined.o',
  input: gyre_objects,
  output: 'joined.o',
  command: [find_program('ld'), '-r', '-o', '@OUTPUT@', '@INPUT@'],
)
static_library('gyre',
  custom_target('gyre.o',
    input: joined,
    output: 'gyre.o',
    command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
  ),
  install: true,
)

install_subdir('../include', install_dir: get_option('includedir'), strip_directory: true)
install_man('gyre.1')

# The manual keeps the source tree's layout, so that its relative links work. That takes a copy of the
# headers, which a distribution may put in another package.
doc_dir = get_option('datadir') / 'doc/gyre'
install_data('../README.md', '../LICENSE', install_dir: doc_dir)
foreach folder : ['docs', 'examples', 'include']
  install_subdir('..' / folder, install_dir: doc_dir, exclude_files: 'meson.build')
endforeach

pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'gyre',
  description: 'An event loop on io_uring and epoll',
  libraries: ['-L${libdir}', '-lgyre', get_option('prefix') == '/usr' ? [] : '-Wl,-rpath,${libdir}'],
  libraries_private: ['-pthread', '-ldl', '-luring'],
)
pkgconfig.generate(
  name: 'gyre-uv',
  description: 'The libuv API and ABI on Gyre',
  libraries: ['-L${libdir}/gyre', '-lgyre-uv', '-Wl,-rpath,${libdir}/gyre'],
  extra_cflags: '-I' + libuv.get_variable('includedir'),
)
