// Loaded before each application. The loader only warns when it cannot preload a library.
'use strict';
const fs = require('node:fs');

const wanted = fs.realpathSync(process.env.LD_PRELOAD);
const loaded = new Set(fs.readFileSync('/proc/self/maps', 'utf8').match(/\/.*\/libuv\.so[.\d]*$/gm));
if (loaded.size !== 1 || !loaded.has(wanted))
  throw new Error(`libuv should be ${wanted}, but is ${[...loaded].join(' and ') || 'built in'}`);
