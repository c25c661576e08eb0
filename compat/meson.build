watch_sources = files()
subdir('uv')
