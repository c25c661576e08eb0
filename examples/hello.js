// Serves this file over HTTP, fetches it back, and says which libuv did the work.
const fs = require('fs');
const http = require('http');

const server = http.createServer(async (request, response) => {
  response.end(await fs.promises.readFile(__filename));
});

server.listen(0, '127.0.0.1', () => {
  http.get({ host: '127.0.0.1', port: server.address().port, agent: false }, async (response) => {
    let size = 0;
    for await (const chunk of response) size += chunk.length;
    const maps = fs.readFileSync('/proc/self/maps', 'utf8');
    const plugin = process.env.GYRE_BACKEND?.match(/\/([^/]+)$/)?.[1];
    const backend = plugin ?? (maps.includes('[io_uring]') ? 'io_uring' : 'epoll');
    // The library may be mapped and not in use. The memory for `gyre stat` comes with a loop.
    const loop = maps.includes('gyre-stat') ? `Gyre's ${backend} backend` : `libuv ${process.versions.uv}`;
    console.log(`${process.execPath} ${process.version} served ${size} bytes on ${loop}`);
    server.close();
  });
});
