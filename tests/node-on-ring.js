// The program of tests/node-on-ring. It checks its data, and prints how many bytes it moved.
'use strict';
const assert = require('node:assert');
const { execFile } = require('node:child_process');
const fs = require('node:fs');
const http = require('node:http');
const { once } = require('node:events');
const { promisify } = require('node:util');

const BLOCK = 4096, LANES = 16, BLOCKS = 2048;

async function serve() {
  const sockets = [];
  const server = http.createServer((request, response) => response.end('hello'));
  server.on('connection', (socket) => sockets.push(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}/`;
  const { stdout } = await promisify(execFile)('wrk', ['-t1', '-c32', '-d2', '--timeout=60', url]);
  assert.doesNotMatch(stdout, /Socket errors|Non-2xx/);
  server.close();
  const total = (field) => sockets.reduce((sum, socket) => sum + socket[field], 0);
  console.log(`received=${total('bytesRead')}\nsent=${total('bytesWritten')}`);
}

// O_DIRECT needs aligned memory, and WebAssembly's is aligned to pages.
async function transferDirectly(path) {
  const { O_CREAT, O_DIRECT, O_RDWR } = fs.constants;
  const memory = new WebAssembly.Memory({ initial: 1 }).buffer;
  const file = await fs.promises.open(path, O_RDWR | O_CREAT | O_DIRECT);
  const inLanes = (transfer) => Promise.all(Array.from({ length: LANES }, async (_, lane) => {
    const words = new Uint32Array(memory, lane * BLOCK, BLOCK / 4);
    for (let block = lane; block < BLOCKS; block += LANES) await transfer(words, block);
  }));
  await inLanes((words, block) => file.write(words.fill(block), 0, BLOCK, block * BLOCK));
  await inLanes(async (words, block) => {
    await file.read(words.fill(BLOCKS), 0, BLOCK, block * BLOCK);
    assert(words.every((word) => word === block));
  });
  await file.close();
  console.log(`written=${BLOCKS * BLOCK}\nread=${BLOCKS * BLOCK}`);
}

serve().then(() => transferDirectly(process.argv[2]));
