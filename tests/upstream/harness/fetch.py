"""Downloads, kept in a cache outside the checkout. Nothing is installed on the machine."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

SKIPPED = 77
CHECKOUT = Path(__file__).resolve().parents[3]
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("GYRE_CACHE") or USER_CACHE / "gyre").resolve()


def give_up(reason):
    print(f"skipped: {reason}")
    sys.exit(SKIPPED)


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@contextmanager
def locked(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield CACHE / name


def cached(name, fill):
    """The cache's folder `name`. The first time, fill(folder, scratch) makes its contents."""
    os.umask(0o022)  # another user reads it
    with locked(name) as folder:
        if not folder.exists():
            print(f"preparing {folder}", flush=True)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                fill(draft, Path(scratch))
                draft.rename(folder)
    return folder


def reference(*options):
    """The prefix that scripts/fetch-reference prints."""
    try:
        return Path(output_of(CHECKOUT / "scripts/fetch-reference", *options))
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)


class Apt:
    """apt-get with lists of its own, for one release on the machine's own Debian mirror."""

    def __init__(self, scratch, release=None, types=None):
        mirror, own_release = self.find_mirror()
        self.release = release or own_release
        self.folder = scratch / "apt"
        for name in ("lists/partial", "archives/partial", "empty"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "private.sources").write_text(
            f"Types: {types or ('deb-src' if release else 'deb deb-src')}\n"
            f"URIs: {mirror}\nSuites: {self.release}\nComponents: main\n"
            "Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n"
        )
        self.require("update", "--error-on=any")

    @staticmethod
    def find_mirror():
        if shutil.which("apt-get"):
            fields = "--format=$(REPO_URI) $(RELEASE)"
            targets = output_of("apt-get", "indextargets", "--no-release-info", fields)
            for mirror, release in map(str.split, targets.splitlines()):
                if mirror.rstrip("/").endswith("debian") and release.isalpha():
                    return mirror, release
        return give_up("apt is not set up with a Debian mirror")

    def run(self, *arguments):
        settings = {
            "Dir::Etc::SourceList": self.folder / "private.sources",
            "Dir::Etc::SourceParts": self.folder / "empty",
            "Dir::Etc::PreferencesParts": self.folder / "empty",
            "Dir::State::Lists": self.folder / "lists",
            "Dir::Cache": self.folder,
            "Debug::NoLocking": "true",
            "Acquire::Languages": "none",
        }
        options = [f"-o{name}={value}" for name, value in settings.items()]
        command = ["apt-get", "-qq", *options, *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def require(self, *arguments):
        result = self.run(*arguments)
        if result.returncode != 0:
            give_up(f"apt-get {' '.join(arguments)} failed:\n{result.stderr}")

    def unpack_source(self, package, folder, *members):
        """Only the upstream tarball is needed, so it may be all that arrives."""
        result = self.run("source", "--download-only", package)
        tarball = next(self.folder.glob(f"{package}_*.orig.tar.*[zx2]"), None)
        if tarball is None:
            give_up(f"the source of {package} can't be downloaded:\n{result.stderr}")
        options = ["--strip-components=1", "--no-same-owner", "--no-same-permissions"]
        patterns = ["--wildcards", "--no-wildcards-match-slash", *(f"*/{m}" for m in members)]
        output_of("tar", "-xf", tarball, "-C", folder, *options, *patterns)

    def unpack_packages(self, folder, *packages):
        """Unpacks the packages, and whatever they need that the machine lacks."""
        options = ["--download-only", "--reinstall", "--allow-downgrades", "--no-install-recommends"]
        self.require("install", *options, *(f"{name}/{self.release}" for name in packages))
        for archive in self.folder.glob("archives/*.deb"):
            output_of("dpkg-deb", "--extract", archive, folder)
