"""What the tests of the examples share. They use the backend that $GYRE_BACKEND names."""
import os
import pathlib
import re
import signal
import socket
import subprocess
import tempfile
import time
import unittest

PATIENCE = 30  # seconds, for what should happen at once


def request(*words):
    """A request in Redis's protocol."""
    return b"*%d\r\n" % len(words) + b"".join(map(string, words))


def string(value):
    return b"$-1\r\n" if value is None else b"$%d\r\n%s\r\n" % (len(value), value)


def preloading(library, **variables):
    """A sanitizer's runtime wants to come before any preloaded library."""
    asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {**os.environ, "LD_PRELOAD": str(library), "ASAN_OPTIONS": asan, **variables}


def read(peer, length=None):
    """So many bytes, or all until the end. A reset is an error."""
    got = bytearray()
    while len(got) != length and (more := peer.recv(min(length - len(got), 1 << 20) if length else 1 << 20)):
        got += more
    return bytes(got)


def flood(peer, unit, limit=256 << 20):
    """Repeats `unit` until the other end stops reading. Returns the number of bytes sent."""
    block, sent = memoryview(unit * (65536 // len(unit) + 1)), 0
    peer.settimeout(0.1)
    try:
        while sent < limit:
            sent += peer.send(block[sent % len(unit):])
    except TimeoutError:
        return sent
    finally:
        peer.settimeout(PATIENCE)
    raise AssertionError(f"the server took {sent} bytes without pushing back")


class Server(subprocess.Popen):
    port = None

    def await_port(self):
        line = self.stdout.readline()
        found = re.fullmatch(r"listening on port (\d+)\n", line)
        assert found, line or self.stderr.read()
        self.port = int(found[1])

    def finish(self):
        """Returns its exit status and its messages."""
        return self.wait(PATIENCE), self.stderr.read()

    def stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        return self.finish()

    def count_sockets(self):
        count = 0
        for entry in os.scandir(f"/proc/{self.pid}/fd"):
            try:
                count += os.readlink(entry).startswith("socket:")
            except FileNotFoundError:
                pass
        return count

    def resident_bytes(self):
        return int(pathlib.Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class Case(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name).resolve()

    def spawn(self, *command, **options):
        server = Server(command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                        stderr=subprocess.PIPE, text=True, **options)
        self.addCleanup(server.communicate)
        self.addCleanup(server.kill)
        return server

    def serve(self, *command, **options):
        server = self.spawn(*command, **options)
        server.await_port()
        return server

    def refused(self, status, pattern, *command):
        actual, messages = self.spawn(*command).finish()
        self.assertEqual(actual, status, messages)
        self.assertRegex(messages, pattern)

    def connect(self, server):
        peer = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        self.addCleanup(peer.close)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return peer

    def expect(self, peer, expected):
        got = read(peer, len(expected))
        self.assertTrue(got == expected, f"{len(got)} bytes, {got[:200]}, for {len(expected)}, {expected[:200]}")

    def exchange(self, peer, sent, expected):
        peer.sendall(sent)
        self.expect(peer, expected)

    def eventually(self, condition):
        limit = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), limit)
            time.sleep(0.002)
