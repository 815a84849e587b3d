"""Driver scripts in processes of their own, and what they leave behind."""

import os
import subprocess
import sys
import time
from pathlib import Path

import platformdirs

from tests.needs import ROOT

PRELUDE = """
import os, sys
from actors import *
from tests.actors import toy
"""


def kernel_cache():
    return Path(os.environ.get("TWIN_CACHE_DIR") or platformdirs.user_cache_dir("mrc-twin"))


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def eventually(condition, limit_s=15):
    deadline_s = time.monotonic() + limit_s
    while not condition() and time.monotonic() < deadline_s:
        time.sleep(0.05)
    return condition()


def descendants(pid):
    import ray  # noqa: F401 (Ray brings psutil.)

    return [child.pid for child in sys.modules["psutil"].Process(pid).children(recursive=True)]


class Driver:
    """A script in its own session, with its own working folder, home and temporary folder."""

    def __init__(self, folder, script, *, prefix=(), temp="t", environment=None):
        self.work, self.home, self.temp = folder / "work", folder / "home", folder / temp
        for path in (self.work, self.home, self.temp):
            path.mkdir(parents=True, exist_ok=True)
        variables = {"HOME": self.home, "TMPDIR": self.temp, "PYTHONPATH": ROOT}
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-P", "-u", "-c", PRELUDE + script],
            cwd=self.work,
            env={**os.environ, **variables, **(environment or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def line(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.strip()

    def finish(self, limit_s=120):
        output, errors = self.process.communicate(timeout=limit_s)
        return self.process.returncode, output, errors
