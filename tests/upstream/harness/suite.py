"""Runs a suite on real libuv, and then what passed there on each of Gyre's backends."""

import argparse
import hashlib
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from textwrap import indent

from .fetch import locked, reference
from .sandbox import LIBRARY, TIMED_OUT, Subject, mapped_libuvs

BACKENDS = ["io_uring", "epoll"]
RETRIES = 2
# More failures than this are no accident, and retrying them one by one would take long.
MOST_RETRIED = 40
SHOWN_LINES = 30


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("build", type=Path, help="Meson's build folder")
    parser.add_argument("patterns", nargs="*", default=[], help="run only the tests that match, as in 'tcp_*'")
    parser.add_argument("--backend", action="append", help="default: " + " and ".join(BACKENDS))
    parser.add_argument("--jobs", type=int, default=4, help="tests at a time (default: 4)")
    return parser


def parse_arguments(parser):
    arguments = parser.parse_intermixed_args()
    arguments.drop_in = arguments.build.resolve() / "compat/uv/libuv.so.1"
    if not arguments.drop_in.exists():
        parser.error(f"{arguments.drop_in} has not been built")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


class Suite:
    """A subclass has a `name` and a `sandbox`, and defines tests, command and maps_command."""

    # Tests that are known to fail on Gyre. docs/compatibility.md gives the cause of each.
    exceptions = frozenset()

    def __init__(self, arguments):
        self.arguments = arguments

    def was_skipped(self, _status, _output):
        return False

    def check_library(self, subject):
        _, output = self.sandbox.run(subject, self.maps_command())
        if mapped_libuvs(output) != {LIBRARY}:
            sys.exit(f"{subject.name}: {LIBRARY} is not the one libuv that was loaded:\n{output}")

    def run_one(self, subject, test):
        status, output = self.sandbox.run(subject, self.command(test))
        if self.was_skipped(status, output):
            return "skipped", output
        if status == 0 and "and not on Gyre" not in output:
            return "passed", output
        ending = "timed out" if status == TIMED_OUT else f"exit status {status}"
        print(f"{subject.name}: {test}: {ending}", flush=True)
        return "failed", output

    def run_all(self, subject, tests):
        """Maps each test to its outcome and output. Failures are tried again, alone."""
        self.check_library(subject)
        with ThreadPoolExecutor(self.arguments.jobs) as pool:
            results = dict(zip(tests, pool.map(lambda test: self.run_one(subject, test), tests)))
        failures = [t for t in tests if results[t][0] == "failed" and t not in self.exceptions]
        for test in failures if len(failures) <= MOST_RETRIED else []:
            for attempt in range(2, 2 + RETRIES):
                result = self.run_one(subject, test)
                if result[0] == "passed":
                    report(f"{subject.name}: {test} passed only at attempt {attempt}", results[test])
                    results[test] = result
                    break
        return results

    def baseline(self):
        return Subject(reference() / "lib/libuv.so.1")

    def passing_on_libuv(self, tests):
        """The baseline is kept for each reference library."""
        subject = self.baseline()
        digest = hashlib.sha256(subject.library.read_bytes()).hexdigest()[:12]
        with locked(f"{self.name}-baseline-{digest}.json") as path:
            outcomes = json.loads(path.read_text()) if path.exists() else {}
            missing = [test for test in tests if test not in outcomes]
            if missing:
                results = self.run_all(subject, missing)
                outcomes.update({test: result[0] for test, result in results.items()})
                path.write_text(json.dumps(outcomes, indent=0))
        print(f"libuv: {summary(Counter(outcomes[test] for test in tests))} ({path})", flush=True)
        return [test for test in tests if outcomes[test] == "passed"]

    def run_subject(self, subject, tests):
        counts = Counter()
        for test, result in self.run_all(subject, tests).items():
            if result[0] == "passed":
                counts["passed"] += 1
            elif test in self.exceptions:
                print(f"{subject.name}: {test} is a known exception")
                counts["skipped"] += 1
            else:  # also one that skips itself here, since it ran on libuv
                report(f"FAIL {subject.name}: {test}", result)
                counts["failed"] += 1
        print(f"{subject.name}: {summary(counts)}", flush=True)
        return counts

    def main(self):
        patterns = self.arguments.patterns or ["*"]
        tests = [test for test in self.tests() if any(fnmatch(test, p) for p in patterns)]
        if not tests:
            sys.exit(f"no test matches {' '.join(patterns)}")
        wanted = self.passing_on_libuv(tests)
        total = Counter()
        for backend in self.arguments.backend or BACKENDS:
            total += self.run_subject(Subject(self.arguments.drop_in, backend), wanted)
            total["skipped"] += len(tests) - len(wanted)
        print(summary(total))
        sys.exit(1 if total["failed"] or not wanted else 0)


def report(title, result):
    lines = result[1].strip().splitlines()[-SHOWN_LINES:]
    print(title, indent("\n".join(lines), "    "), sep="\n", flush=True)


def summary(counts):
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))
