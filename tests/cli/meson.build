test('launcher', find_program('launcher'), args: gyre_command, depends: drop_in, suite: 'cli', timeout: 300)
