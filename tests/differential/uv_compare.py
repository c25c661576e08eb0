#!/usr/bin/env python3
"""Runs random libuv programs on real libuv and on each backend, and compares the traces.

To replay a seed, pass --first SEED --count 1, with --context for more of its trace.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SKIPPED = 77
FATAL_END = b"FATAL\n"
BATCH_MAX = 500  # programs that share a process


def traces(program, environment, seeds):
    """Returns the trace of each seed. A process that dies is followed by a new one."""
    found = []
    while len(found) < len(seeds):
        command = [program, str(seeds[len(found)]), str(len(seeds) - len(found))]
        with tempfile.TemporaryDirectory() as scratch:
            process = subprocess.run(
                command, env=environment, cwd=scratch, stdout=subprocess.PIPE, pipesize=1 << 20
            )
        if process.returncode == SKIPPED:
            sys.exit(SKIPPED)
        new = process.stdout.split(b"\0")[:-1]
        if process.returncode == 0 and len(found) + len(new) == len(seeds):
            return found + new
        fatal = next((i for i, trace in enumerate(new) if trace.endswith(FATAL_END)), None)
        if fatal is None:
            sys.exit(f"{' '.join(map(str, command))} ended with status {process.returncode}")
        found += new[: fatal + 1]
    return found


def environments(arguments):
    plain = {name: value for name, value in os.environ.items() if name != "GYRE_BACKEND"}
    sanitizer = ":".join(filter(None, [plain.get("ASAN_OPTIONS"), "verify_asan_link_order=0"]))
    libuv = dict(plain, LD_PRELOAD=os.path.abspath(arguments.libuv), ASAN_OPTIONS=sanitizer)
    gyre = dict(plain, GYRE_BACKEND=str(arguments.folder.resolve() / "uv-order.so"))
    # More accepts after a long turn are a deliberate difference.
    gyre["GYRE_OPTIONS"] = plain.get("GYRE_OPTIONS", "") + ",accepts_per_turn=1"
    return {
        "libuv": libuv,
        "io_uring": dict(gyre, UV_PROGRAM_BACKEND="io_uring"),
        "epoll": dict(gyre, UV_PROGRAM_BACKEND="epoll"),
    }


def report(seed, name, expected, actual, context):
    expected, actual = expected.decode().splitlines(), actual.decode().splitlines()
    pairs = list(itertools.zip_longest(expected, actual, fillvalue="(the end)"))
    at = next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs) - 1)
    problem = "libuv failed" if expected == actual else f"{name} differs from libuv"
    print(f"seed {seed}, line {at + 1}: {problem}")
    for line in expected[max(0, at - context) : at]:
        print(f"{'':12}| {line}")
    print(f"{'libuv':12}| {pairs[at][0]}\n{name:12}| {pairs[at][1]}", flush=True)


def compare(program, sides, seeds):
    """Returns the size of libuv's traces, and what to report."""
    expected, *others = (traces(program, side, seeds) for side in sides.values())
    failures = {}
    for name, actual in zip(list(sides)[1:], others):
        for seed, ours, theirs in zip(seeds, actual, expected, strict=True):
            if seed not in failures and (ours != theirs or ours.endswith(FATAL_END)):
                # If libuv does not repeat itself, the fault is the generator's.
                (again,) = traces(program, sides["libuv"], [seed])
                culprit, trace = (name, ours) if again == theirs else ("libuv again", again)
                failures[seed] = (seed, culprit, theirs, trace)
    return sum(map(len, expected)), sorted(failures.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="tests/differential in the build folder")
    parser.add_argument("libuv", help="the path of libuv.so.1, version 1.52")
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--context", type=int, default=20, help="lines shown before a difference")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many")
    # Twice the CPUs, as a program sometimes waits for a worker, a child or the kernel.
    jobs = 2 * len(os.sched_getaffinity(0))
    parser.add_argument("--jobs", type=int, default=jobs, help="processes at a time")
    arguments = parser.parse_args()

    program, sides = arguments.folder.resolve() / "uv-programs", environments(arguments)
    seeds = range(arguments.first, arguments.first + arguments.count)
    size = max(1, min(BATCH_MAX, len(seeds) // arguments.jobs))
    batches = [seeds[at : at + size] for at in range(0, len(seeds), size)]
    programs = trace_bytes = failures = 0
    start = time.monotonic()
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        results = pool.map(lambda batch: compare(program, sides, batch), batches)
        for batch, (batch_bytes, batch_failures) in zip(batches, results):
            programs += len(batch)
            trace_bytes += batch_bytes
            for failure in batch_failures[: arguments.failures - failures]:
                report(*failure, arguments.context)
            failures += len(batch_failures)
            if failures >= arguments.failures:
                break
    finally:
        pool.shutdown(cancel_futures=True)
    seconds = time.monotonic() - start
    print(f"{programs} programs in {seconds:.0f} s, {trace_bytes >> 20} MiB of trace each way, ", end="")
    print(f"{failures} with a difference")
    return failures != 0


if __name__ == "__main__":
    sys.exit(main())
