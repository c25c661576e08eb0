// Two bugs that a quiet machine hides. To see them:
//   for seed in 1 2 3 4 5 6; do gyre run --backend shuffle --seed $seed -- node race.js; done
'use strict';
const fs = require('node:fs');
const net = require('node:net');

// The first: it takes requests to finish in the order they were made.
function statAll(paths, done) {
  const found = [];
  for (const path of paths)
    fs.stat(path, () => found.push(path) === paths.length && done(found.join(' ')));
}

// The second: it takes one write to arrive as one 'data' event.
function greet(done) {
  const server = net.createServer((socket) => socket.end('hello, world'));
  server.listen(0, '127.0.0.1', () => {
    net.connect(server.address().port, '127.0.0.1').once('data', (data) => {
      server.close();
      done(String(data));
    });
  });
}

// The first file request starts the workers, whose timing no seed controls. So that one goes ahead.
fs.stat('/', () => {
  statAll(['/etc', '/usr'], (order) => greet((text) => console.log(order, '|', text)));
});
