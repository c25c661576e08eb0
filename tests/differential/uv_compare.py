#!/usr/bin/env python3
"""Runs random libuv programs on real libuv, twice, and on each backend, and compares the traces.

To replay a seed, pass --first SEED --count 1, with --context for more of its trace.
"""

import argparse
import itertools
import os
import subprocess
import sys
from pathlib import Path

SKIPPED = 77


def traces(program, environment, first, end):
    """Yields the trace of each seed. A process that dies is followed by a new one."""
    while first < end:
        command = [program, str(first), str(end - first)]
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            rest = trace = b""
            while chunk := process.stdout.read1(1 << 16):
                *whole, rest = (rest + chunk).split(b"\0")
                for trace in whole:
                    first += 1
                    yield trace
                    if b"FATAL" in trace:
                        break
                if b"FATAL" in trace:
                    break
        if process.returncode == SKIPPED:
            sys.exit(SKIPPED)
        if process.returncode != 0 and b"FATAL" not in trace:
            sys.exit(f"{program} ended with status {process.returncode} at seed {first}")


def environments(arguments):
    plain = {name: value for name, value in os.environ.items() if name != "GYRE_BACKEND"}
    sanitizer = ":".join(filter(None, [plain.get("ASAN_OPTIONS"), "verify_asan_link_order=0"]))
    libuv = dict(plain, LD_PRELOAD=arguments.libuv, ASAN_OPTIONS=sanitizer)
    gyre = dict(plain, GYRE_BACKEND=str(arguments.folder.resolve() / "uv-order.so"))
    return {
        "libuv": libuv,
        "libuv again": libuv,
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="tests/differential in the build folder")
    parser.add_argument("libuv", help="the path of libuv.so.1, version 1.52")
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--context", type=int, default=20, help="lines shown before a difference")
    parser.add_argument("--failures", type=int, default=1, help="stop after this many")
    arguments = parser.parse_args()

    end = arguments.first + arguments.count
    runs = {
        name: traces(arguments.folder / "uv-programs", environment, arguments.first, end)
        for name, environment in environments(arguments).items()
    }
    programs = lines = failures = 0
    for expected, *others in zip(*runs.values(), strict=True):
        for name, actual in zip(list(runs)[1:], others):
            if actual != expected or b"FATAL" in actual:
                report(arguments.first + programs, name, expected, actual, arguments.context)
                failures += 1
                break
        programs += 1
        lines += expected.count(b"\n")
        if failures == arguments.failures:
            break
    print(f"{programs} programs, {lines} lines of trace each way, {failures} with a difference")
    return failures != 0


if __name__ == "__main__":
    sys.exit(main())
