// Usage: node tree.js tar|cp|rm. Makes or removes out/node_modules.
'use strict';
const fs = require('node:fs/promises');

const jobs = {
  tar: () => require('tar').extract({ file: 'node_modules.tar', cwd: 'out' }),
  cp: () => fs.cp('node_modules', 'out/node_modules', { recursive: true, verbatimSymlinks: true }),
  rm: () => fs.rm('out/node_modules', { recursive: true }),
};
jobs[process.argv[2]]();
