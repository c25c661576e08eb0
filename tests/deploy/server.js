// Serves this file, and takes the name "served" once it has fetched it from itself.
const fs = require('fs');
const http = require('http');

const server = http.createServer(async (request, response) => {
  response.end(await fs.promises.readFile(__filename));
});

server.listen({ host: '127.0.0.1', port: Number(process.env.PORT ?? 0), exclusive: true }, () => {
  http.get({ host: '127.0.0.1', port: server.address().port, agent: false }, (response) => {
    response.resume().on('end', () => (process.title = 'served'));
  });
});
