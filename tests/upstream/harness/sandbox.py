"""Runs a command on a given libuv.so.1, as an ordinary user, in namespaces of its own.

The command sees only loopback, its own processes, /tmp and /etc/hosts, and starts in /tmp/work.
"""

import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from .fetch import output_of

LIBRARY = "/tmp/lib/libuv.so.1"
TIMED_OUT = 124
HOSTS = f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost ip6-localhost ip6-loopback\n"
SYSTEM_LIBUV = Path(output_of("pkg-config", "--variable=libdir", "libuv"), "libuv.so.1")


class Subject:
    """Real libuv, the drop-in on one backend, or None for whichever libuv the program has.

    It is copied, so a rebuild disturbs no run.
    """

    def __init__(self, library, backend=None):
        self.name = backend or "libuv"
        self.environment = {"GYRE_BACKEND": backend} if backend else {}
        if backend and "GYRE_OPTIONS" in os.environ:
            self.environment["GYRE_OPTIONS"] = os.environ["GYRE_OPTIONS"]
        if library:
            self.environment["LD_PRELOAD"] = LIBRARY
        self.folder = tempfile.TemporaryDirectory(prefix="gyre-library-")
        self.library = Path(self.folder.name, "libuv.so.1")
        shutil.copyfile(library or SYSTEM_LIBUV, self.library)
        self.library.chmod(0o755)
        self.library.parent.chmod(0o755)


def mapped_libuvs(maps):
    """The copies of libuv in the text of a /proc/PID/maps."""
    return set(re.findall(r"/\S*/libuv\.so\S*", maps))


@dataclass
class Sandbox:
    timeout_s: int
    shared: dict = field(default_factory=dict)  # name: a folder, seen read-only at /tmp/name
    files: Path = None  # copied to /tmp/work, and owned by the user
    usr_layer: Path = None  # its usr/ is laid over /usr
    environment: dict = field(default_factory=dict)

    def run(self, subject, command):
        """Returns the exit status and the output."""
        with tempfile.TemporaryDirectory(prefix="gyre-") as name, tempfile.TemporaryFile() as log:
            line = self.prepare(Path(name), subject) + self.variables(subject) + command
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            try:
                status = subprocess.run(line, timeout=self.timeout_s, check=False, **streams).returncode
            except subprocess.TimeoutExpired:
                status = TIMED_OUT
            log.seek(0)
            return status, log.read().decode(errors="replace")

    def prepare(self, scratch, subject):
        """Fills the folder that becomes /tmp, and returns the command that enters the sandbox."""
        scratch.chmod(0o1777)
        (scratch / "hosts").write_text(HOSTS)
        (scratch / "hosts").chmod(0o644)
        (scratch / "work").mkdir()
        if self.files:
            shutil.copytree(self.files, scratch / "work", symlinks=True, dirs_exist_ok=True)

        line = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
        user = ""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            user = f"{nobody.pw_uid}:{nobody.pw_gid}"
            output_of("chown", "-R", user, scratch / "work")
        else:
            line += ["--map-current-user", "--keep-caps"]
        line += [Path(__file__).with_name("enter"), scratch, user, self.usr_layer or "", SYSTEM_LIBUV]
        for name, folder in {"lib": subject.library.parent, **self.shared}.items():
            line += [folder, name]
        return [*line, "--"]

    def variables(self, subject):
        common = {"PATH": "/usr/bin:/bin:/usr/sbin", "HOME": "/tmp/work", "LANG": "C.UTF-8"}
        values = {**common, **self.environment, **subject.environment}
        return ["env", "-i", *(f"{name}={value}" for name, value in values.items())]
