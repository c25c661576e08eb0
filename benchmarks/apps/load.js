// Usage: node load.js PORT REQUESTS
// Asks for the files of public/ in turn, and checks the status and bytes of each response. It uses
// plain sockets, as node:http would cost nearly as much as the server.
'use strict';
const fs = require('node:fs');
const net = require('node:net');

const CONNECTIONS = 32;
const [port, requests] = process.argv.slice(2).map(Number);
const files = fs.readdirSync('public').map((name) => ({
  request: Buffer.from(`GET /${name} HTTP/1.1\r\nHost: localhost\r\n\r\n`),
  body: fs.readFileSync(`public/${name}`, 'latin1'),
}));
let sent = 0;

function connect() {
  let file;
  let received = '';
  const socket = net.connect({
    host: '127.0.0.1',
    port,
    onread: { buffer: Buffer.alloc(16384), callback: receive },
  });

  function send() {
    file = sent < requests ? files[sent++ % files.length] : null;
    if (file)
      socket.write(file.request);
    else
      socket.destroy();
  }

  function receive(length, buffer) {
    received += buffer.toString('latin1', 0, length);
    const headEnd = received.indexOf('\r\n\r\n');
    if (headEnd < 0)
      return;
    if (!received.startsWith('HTTP/1.1 200 '))
      throw new Error(`the server answered ${received.split('\r', 1)}`);
    const body = received.slice(headEnd + 4);
    if (body.length < file.body.length)
      return;
    if (body !== file.body)
      throw new Error('the server sent the wrong bytes');
    received = '';
    send();
  }

  socket.on('end', () => {
    throw new Error('the server closed a connection');
  });
  send();
}

for (let i = 0; i < CONNECTIONS; i++)
  connect();
