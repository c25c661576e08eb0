# shellcheck shell=sh source=/dev/null
# Both workers of a cluster answer on one port, under each scheduling policy.
. ./common.sh

cat >cluster.mjs <<'END'
import assert from "node:assert";
import cluster from "node:cluster";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";

if (cluster.isPrimary) {
  const workers = [cluster.fork(), cluster.fork()];
  await Promise.all(workers.map((worker) => once(worker, "listening")));
  const unheard = new Set(workers.map((worker) => String(worker.id)));
  while (unheard.size > 0) {
    const calls = Array.from({ length: 16 }, () => net.connect(8080, "127.0.0.1").toArray());
    for (const answer of await Promise.all(calls)) {
      assert.match(String(answer), /^[12]$/);
      unheard.delete(String(answer));
    }
  }
  cluster.disconnect();
  for (const [code] of await Promise.all(workers.map((worker) => once(worker, "exit"))))
    assert.strictEqual(code, 0);
} else {
  fs.writeFileSync(`maps${cluster.worker.id}`, fs.readFileSync("/proc/self/maps"));
  net.createServer((socket) => socket.end(String(cluster.worker.id))).listen(8080, "127.0.0.1");
}
END
for policy in rr none; do
  NODE_CLUSTER_SCHED_POLICY=$policy node cluster.mjs
  assert_loaded maps1
  assert_loaded maps2
done
