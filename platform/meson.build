if host_machine.system() != 'linux'
  error('Gyre runs only on Linux, and this build is for @0@.'.format(host_machine.system()))
endif
# The public structs have fixed sizes, and the drop-in's state fits only libuv's 64-bit structs.
if cc.get_define('__SIZEOF_POINTER__') != '8'
  error('Gyre needs a 64-bit target, such as x86-64 or arm64. This compiler makes 32-bit programs.')
endif

platform_args = ['-include', meson.current_source_dir() / 'missing.h']
foreach name, header : {'gettid': 'unistd.h', 'preadv2': 'sys/uio.h', 'statx': 'sys/stat.h'}
  if not cc.has_header_symbol(header, name, args: '-D_GNU_SOURCE')
    platform_args += '-DLACKS_' + name.to_upper()
  endif
endforeach
add_project_arguments(platform_args, language: 'c')
