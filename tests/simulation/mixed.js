// Timers, file calls, zlib jobs and loopback sockets at once. It prints each callback in its order,
// with the clock and whatever else the seed decides.
'use strict';
const dgram = require('node:dgram');
const fs = require('node:fs');
const http = require('node:http');
const net = require('node:net');
const os = require('node:os');
const path = require('node:path');
const zlib = require('node:zlib');

const events = [];
const note = (...words) => events.push([process.hrtime.bigint(), ...words].join(' '));
const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'gyre-mixed-'));
process.on('exit', () => {
  fs.rmSync(folder, { recursive: true });
  fs.writeSync(1, events.join('\n') + '\n');
});

for (const delay of [0, 1, 2, 5, 20]) setTimeout(() => note('timer', delay), delay);
setImmediate(() => note('immediate'));

// The appends race, so the file's content shows the order in which the calls were made.
const log = path.join(folder, 'log');
for (const letter of 'abcdef') {
  fs.appendFile(log, letter, () => {
    note('appended', letter);
    fs.readFile(log, 'utf8', (error, text) => note('read', text));
  });
}
for (const size of [10, 300000, 5000]) {
  zlib.gzip(Buffer.alloc(size, size), (error, packed) => {
    note('gzip', size);
    zlib.gunzip(packed, (error, plain) => note('gunzip', plain.length));
  });
}

// Small writes meet Nagle's algorithm and delayed ACKs. The large one overfills the kernel's buffers.
const echo = net.createServer((socket) => socket.pipe(socket));
echo.listen(0, '127.0.0.1', () => {
  const chatty = net.connect(echo.address().port, '127.0.0.1');
  const chat = (left) => {
    for (const word of ['one ', 'two ', 'three ']) chatty.write(word);
    left > 0 ? setTimeout(chat, 1, left - 1) : chatty.end();
  };
  chatty.on('connect', () => chat(20)).on('data', (data) => note('chat', data));

  const bulk = net.connect(echo.address().port, '127.0.0.1');
  bulk.end(Buffer.alloc(8 << 20), () => note('bulk sent'));
  setTimeout(() => bulk.on('data', (data) => note('bulk', data.length)), 30);
  bulk.on('close', () => echo.close(() => note('echo closed')));
});

const web = http.createServer((request, response) => fs.createReadStream(__filename).pipe(response));
web.listen(0, 'localhost', () => {
  let left = 3;
  for (let i = 0; i < left; i++) {
    http.get({ host: 'localhost', port: web.address().port, agent: false }, (response) => {
      response.on('data', (data) => note('http', i, data.length));
      response.on('end', () => --left === 0 && web.close());
    });
  }
});

const udp = dgram.createSocket('udp4', (message) => {
  note('datagram', message);
  if (String(message) === 'last') udp.close();
});
udp.bind(0, '127.0.0.1', () => {
  for (const message of ['first', 'last']) udp.send(message, udp.address().port, '127.0.0.1');
});
