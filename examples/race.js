// Two bugs that a quiet machine hides. Each makes an assertion fail. To find them:
//   gyre explore -- node race.js order
//   gyre explore -- node race.js split
'use strict';
const assert = require('node:assert');
const fs = require('node:fs');
const net = require('node:net');

// It assumes that requests finish in the order in which they were made.
function order() {
  const paths = ['/etc', '/usr'];
  const found = [];
  for (const path of paths) {
    fs.stat(path, () => {
      if (found.push(path) === paths.length) assert.equal(found.join(' '), '/etc /usr');
    });
  }
}

// It assumes that one write arrives as one 'data' event.
function split() {
  const server = net.createServer((socket) => socket.end('hello, world'));
  server.listen(0, '127.0.0.1', () => {
    net.connect(server.address().port, '127.0.0.1').once('data', (data) => {
      server.close();
      assert.equal(String(data), 'hello, world');
    });
  });
}

const bugs = { order, split };
const wanted = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(bugs);
Error.stackTraceLimit = 1;
for (const name of wanted) {
  assert(Object.hasOwn(bugs, name), `"${name}" is neither "order" nor "split"`);
  // The first file request starts the thread pool, and would give the next one no head start.
  fs.stat('/', bugs[name]);
}
