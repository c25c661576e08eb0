// The Node.js workloads. Options and output are those of the C programs (common/bench.h).
'use strict';
const fs = require('node:fs');
const http = require('node:http');
const os = require('node:os');
const path = require('node:path');
const { parseArgs } = require('node:util');

const { values: options, positionals: [workload] } = parseArgs({
  strict: false,
  options: {
    dir: { type: 'string', default: '/var/tmp' },
    seconds: { type: 'string', default: '1' },
    'warm-up': { type: 'string', default: '0.03' },
    'warm-up-count': { type: 'string', default: '0' },
    size: { type: 'string', default: '64' },
    port: { type: 'string', default: '0' },
    connections: { type: 'string' },
  },
});

const content = Buffer.alloc(Number(options.size), 'abcdefghijklmnopqrstuvw');
const file = path.join(options.dir, `gyre-bench-${content.length}-bytes`);

function print(fields) {
  fs.writeSync(1, Object.entries(fields).map(([name, value]) => `${name}=${value}\n`).join(''));
}

// The loader only warns when it cannot preload a library, and then uses the installed one.
function checkLibrary() {
  const preload = process.env.LD_PRELOAD;
  const mapped = fs.readFileSync('/proc/self/maps', 'utf8');
  const wanted = (preload ?? '').split(/[: ]/).filter((name) => name.includes('/'));
  if (!wanted.every((name) => mapped.includes(fs.realpathSync(name))))
    throw new Error(`${preload} is not loaded`);
}

// Returns how long each read took, in milliseconds.
async function readFor(seconds) {
  const times = [];
  for (let now = performance.now(), end = now + seconds * 1e3; now <= end;) {
    const began = now;
    if (!content.equals(await fs.promises.readFile(file)))
      throw new Error('the file has the wrong bytes');
    now = performance.now();
    times.push(now - began);
  }
  return times;
}

async function readFiles() {
  for (let count = 0; count === 0 || count < Number(options['warm-up-count']);)
    count += (await readFor(Number(options['warm-up']))).length;
  const cpuBefore = process.cpuUsage();
  os.getPriority(); // marks the window for `measure`
  const times = await readFor(Number(options.seconds));
  os.getPriority();
  const cpu = process.cpuUsage(cpuBefore);
  const sorted = Float64Array.from(times).sort();
  const percentile = (part) => Math.round(sorted[Math.ceil(sorted.length * part) - 1] * 1e6);
  print({
    operations: times.length,
    wall_ns: Math.round(times.reduce((sum, time) => sum + time) * 1e6),
    cpu_ns: (cpu.user + cpu.system) * 1e3,
    p50_ns: percentile(0.5),
    p99_ns: percentile(0.99),
  });
}

function serve(respond) {
  const server = http.createServer(respond);
  server.listen(Number(options.port), '127.0.0.1', () => print({ port: server.address().port }));
}

const run = new Map([
  ['read', readFiles],
  ['http', () => serve(async (request, response) => response.end(await fs.promises.readFile(file)))],
  ['hello', () => serve((request, response) => response.end(content))],
]).get(workload);
if (!run) {
  console.error('usage: node node.js read|http|hello [OPTIONS]');
  process.exit(2);
}
checkLibrary();
fs.writeFileSync(file, content);
print({ 'version.node': process.versions.node });
run();
