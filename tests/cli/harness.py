"""What the tests of `gyre bench` and `gyre compare` share.

Each is run as: TEST GYRE BENCHMARKS-FOLDER REAL-LIBUV [unittest's arguments]
"""
import json
import os
import pathlib
import subprocess
import sys
import tempfile
import unittest

GYRE, PROGRAMS, LIBUV = (pathlib.Path(word).absolute() for word in sys.argv[1:4])

for name in ("GYRE_BACKEND", "GYRE_OPTIONS", "LD_LIBRARY_PATH"):
    os.environ.pop(name, None)
# A sanitizer's runtime wants to come before any preloaded library.
os.environ["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"


class Case(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)

    def expect(self, status, *command, **environment):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=280,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done

    def refused(self, status, pattern, *arguments):
        done = self.expect(status, GYRE, *arguments)
        self.assertRegex(done.stderr, pattern)
        self.assertEqual(done.stdout, "")

    def stored(self, name="out.json"):
        return json.loads((self.folder / name).read_text(encoding="utf-8"))


def by_name(items):
    return {item["name"]: item for item in items}


def main():
    unittest.main(argv=sys.argv[:1] + sys.argv[4:])
