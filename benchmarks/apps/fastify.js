// Usage: node fastify.js PORT. Serves public/, and logs each request to out/log.
'use strict';
const path = require('node:path');
const pino = require('pino');

require('fastify')({ logger: { stream: pino.destination({ dest: 'out/log', sync: false }) } })
  .register(require('@fastify/static'), { root: path.resolve('public') })
  .listen({ port: Number(process.argv[2]), host: '127.0.0.1' });
