watch_sources = files('watch/set.c', 'watch/wait.c')
subdir('uv')
