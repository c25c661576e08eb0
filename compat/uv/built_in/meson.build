if host_machine.cpu_family() in ['x86_64', 'aarch64'] and host_machine.endian() == 'little'
  uv_sources += files('check.c', 'instructions.c', 'patch.c', 'replace.c', 'symbols.c')
endif
