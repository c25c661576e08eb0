// Usage: node express.js PORT. Serves public/, and logs each request to out/log.
'use strict';
const fs = require('node:fs');
const express = require('express');
const morgan = require('morgan');

express()
  .use(morgan('combined', { stream: fs.createWriteStream('out/log', { flags: 'a' }) }))
  .use(express.static('public'))
  .listen(Number(process.argv[2]), '127.0.0.1');
