# shellcheck shell=sh source=/dev/null
# Worker threads each run a loop with files, a timer and the pool. A busy one is terminated.
. ./common.sh

cat >workers.mjs <<'END'
import assert from "node:assert";
import { once } from "node:events";
import fs from "node:fs/promises";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { Worker, isMainThread, parentPort, workerData } from "node:worker_threads";
import zlib from "node:zlib";

if (isMainThread) {
  const names = ["a", "b", "c", "d"];
  const workers = names.map((workerData) => new Worker(import.meta.filename, { workerData }));
  const answers = await Promise.all(workers.map((worker) => once(worker, "message")));
  assert.deepStrictEqual(answers.flat(), names);
  const busy = new Worker("setInterval(() => {})", { eval: true });
  await once(busy, "online");
  assert.strictEqual(await busy.terminate(), 1);
  await fs.writeFile("maps", await fs.readFile("/proc/self/maps"));
} else {
  await fs.writeFile(workerData, await promisify(zlib.gzip)(workerData));
  await setTimeout(10);
  parentPort.postMessage(String(zlib.gunzipSync(await fs.readFile(workerData))));
}
END
node workers.mjs
assert_loaded maps
