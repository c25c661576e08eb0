// Something for each phase of the loop. docs/phases.md reads its trace:
//   gyre run --trace phases.json -- node phases.js
'use strict';
const fs = require('node:fs');
const net = require('node:net');

// The first file request starts the workers. A later one can be answered from the kernel's caches.
fs.stat('.', () => {});

const server = net.createServer((socket) => {
  socket.resume();
  server.close();
});
server.listen(0, '127.0.0.1', () => {
  const client = net.connect(server.address().port, '127.0.0.1', () => {
    client.end(); // its shutdown calls back in the pending phase
  });
  client.on('close', () => setTimeout(makeATimerLate, 20));
});

function makeATimerLate() {
  const start = Date.now();
  setTimeout(() => console.log(`a 10 ms timer fired after ${Date.now() - start} ms`), 10);
  fs.stat('.', () => {
    setImmediate(() => {});
    while (Date.now() - start < 50); // holds up the poll phase
  });
}
