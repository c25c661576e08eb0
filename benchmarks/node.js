// The Node.js workloads. Options and output are those of the C programs (common/bench.h).
'use strict';
const fs = require('node:fs');
const http = require('node:http');
const os = require('node:os');
const path = require('node:path');
const { parseArgs, promisify } = require('node:util');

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

function check(right, what) {
  if (!right)
    throw new Error(`${what} is wrong`);
}

const LINE = 'a line of log\n';
const FOLDERS = 100;

async function readFile() {
  check(content.equals(await fs.promises.readFile(file)), 'the content of the file');
}

function makeFolders(parent) {
  for (let i = 0; i < FOLDERS; i++)
    fs.mkdirSync(`${parent}/${i}`);
}

function checkLog(folder, lines) {
  check(fs.readFileSync(`${folder}/log`, 'utf8') === LINE.repeat(lines), 'the log');
}

// Each is given an empty folder. `step` does the operation of that number, and `finish` checks that
// many. A window ends early at `limit` operations, which bounds the use of the disk.
const jobs = {
  read: () => ({ step: readFile }),

  mkdir: (folder) => ({
    limit: 25000,
    async step(i) {
      const name = `${folder}/${Math.floor(i / (5 * FOLDERS))}-${i % FOLDERS}`;
      const code = await fs.promises.mkdir(name).catch((error) => error.code);
      check(code === (i % (5 * FOLDERS) < FOLDERS ? undefined : 'EEXIST'), 'the result of mkdir');
    },
  }),

  write(folder) {
    const name = (i) => `${folder}/${i % FOLDERS}/${i}`;
    makeFolders(folder);
    return {
      limit: 5000,
      step: (i) => fs.promises.writeFile(name(i), content),
      finish(count) {
        for (let i = 0; i < count; i++)
          check(content.equals(fs.readFileSync(name(i))), 'a written file');
      },
    };
  },

  readdir(folder) {
    const names = 'abcde';
    makeFolders(folder);
    for (let i = 0; i < FOLDERS; i++)
      for (const name of names)
        fs.writeFileSync(`${folder}/${i}/${name}`, '');
    return {
      async step(i) {
        check((await fs.promises.readdir(`${folder}/${i % FOLDERS}`)).join('') === names, 'a list');
      },
    };
  },

  async append(folder) {
    const log = await fs.promises.open(`${folder}/log`, 'a');
    return {
      limit: 1e6,
      step: () => log.write(LINE),
      async finish(count) {
        await log.close();
        checkLog(folder, count);
      },
    };
  },

  'read-log'(folder) {
    const log = fs.createWriteStream(`${folder}/log`, { flags: 'a' });
    return {
      limit: 1e6,
      step() {
        log.write(LINE);
        return readFile();
      },
      async finish(count) {
        await new Promise((resolve) => log.end(resolve));
        checkLog(folder, count);
      },
    };
  },

  gzip() {
    const zlib = require('node:zlib');
    const gzip = promisify(zlib.gzip);
    const packed = zlib.gzipSync(content);
    return { step: async () => check(packed.equals(await gzip(content)), 'the result of gzip') };
  },
};

// Returns how long each operation took, in milliseconds.
async function repeatFor(seconds, { step, limit = Infinity }, first) {
  const times = [];
  for (let now = performance.now(), end = now + seconds * 1e3; now <= end && times.length < limit;) {
    const began = now;
    await step(first + times.length);
    now = performance.now();
    times.push(now - began);
  }
  return times;
}

// The fields and the buckets are those of common/histogram.h.
function latencyFields(times) {
  const sorted = Float64Array.from(times, (time) => Math.round(time * 1e6)).sort();
  const max = sorted.at(-1);
  function upper(ns) {
    const width = 2 ** Math.max(Math.floor(Math.log2(ns)) - 7, 0);
    return ns - ns % width + width - 1;
  }
  const quantile = (thousandths) =>
    Math.min(upper(sorted[Math.ceil(sorted.length * thousandths / 1000) - 1]), max);
  const counts = new Map();
  for (const bound of sorted.map(upper))
    counts.set(bound, (counts.get(bound) ?? 0) + 1);
  return {
    p50_ns: quantile(500),
    p99_ns: quantile(990),
    p999_ns: quantile(999),
    max_ns: max,
    histogram: JSON.stringify([...counts]),
  };
}

async function timeJob(makeJob) {
  const folder = fs.mkdtempSync(path.join(options.dir, 'gyre-bench-'));
  process.on('exit', () => fs.rmSync(folder, { recursive: true }));
  const job = await makeJob(folder);
  let count = 0;
  while (count === 0 || count < Number(options['warm-up-count']))
    count += (await repeatFor(Number(options['warm-up']), job, count)).length;
  const cpuBefore = process.cpuUsage();
  os.getPriority(); // marks the window for `measure`
  const times = await repeatFor(Number(options.seconds), job, count);
  os.getPriority();
  const cpu = process.cpuUsage(cpuBefore);
  await job.finish?.(count + times.length);
  print({
    operations: times.length,
    wall_ns: Math.round(times.reduce((sum, time) => sum + time) * 1e6),
    cpu_ns: (cpu.user + cpu.system) * 1e3,
    ...latencyFields(times),
  });
}

function serve(respond) {
  const server = http.createServer(respond);
  server.listen(Number(options.port), '127.0.0.1', () => print({ port: server.address().port }));
}

const workloads = new Map([
  ...Object.entries(jobs).map(([name, job]) => [name, () => timeJob(job)]),
  ['http', () => serve(async (request, response) => response.end(await fs.promises.readFile(file)))],
  ['hello', () => serve((request, response) => response.end(content))],
]);
const run = workloads.get(workload);
if (!run) {
  console.error(`usage: node node.js ${[...workloads.keys()].join('|')} [OPTIONS]`);
  process.exit(2);
}
checkLibrary();
fs.writeFileSync(file, content);
print({ 'version.node': process.versions.node });
run();
