"""Machines made of Linux namespaces, on one bridge with no route out.

The namespaces have no names, and no device is ever made outside them. Each lasts as long as a
process that reads a pipe from this one, so even a test run that is killed leaves nothing.
"""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests import needs

PACKAGES = ("actors", "twin", "workloads")
DISK = Path("/run")
"""Where a host sees its own folder. This also hides the sockets of the machine's name services."""

_SUBNET = "10.77.0"
_SPACES = ("--net", "--mount", "--uts", "--ipc")
_UNSHARE = ("unshare", *_SPACES, "--pid", "--fork", "--kill-child", "--mount-proc")


def require_namespaces():
    for program in ("ip", "ss", "unshare", "nsenter"):
        needs.program(program)
    if os.geteuid() != 0:
        needs.missing("only root can make network namespaces")
    trial = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True)
    if trial.returncode:
        needs.missing(f"namespaces cannot be made here: {trial.stderr.strip()}")


class Namespace:
    """Its own network, mounts, host name and processes."""

    def __init__(self, setup=(), environment=None):
        self._environment = {"PATH": os.environ["PATH"], **(environment or {})}
        self._holder = subprocess.Popen(
            [*_UNSHARE, "bash", "-ec", "\n".join([*map(shlex.join, setup), "echo", "read"])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._holder.stdout.readline(), "the namespace could not be set up"
        self.pid = self._holder.pid
        self._started = []

    def start(self, *command, **options):
        spaces = [*_SPACES, f"--pid=/proc/{self.pid}/ns/pid_for_children"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            ["nsenter", f"--target={self.pid}", *spaces, *map(str, command)],
            env=self._environment,
            text=True,
            start_new_session=True,
            **pipes | options,
        )
        self._started.append(process)
        return process

    def run(self, *command):
        process = self.start(*command)
        output, errors = process.communicate(timeout=600)
        assert process.returncode == 0, output + errors
        return output

    def close(self):
        """End the first process, which makes Linux kill all the others."""
        self._holder.stdin.close()
        for process in (*self._started, self._holder):
            with process:
                pass


class Host(Namespace):
    """Has its own disk at `DISK`, and its own copy of the twin in place of the repository's."""

    def __init__(self, number, folder, switch, environment):
        self.name, self.address, self.folder = f"node{number}", f"{_SUBNET}.{number}", folder
        self._switch = switch
        for name in ("home", "tmp"):
            (folder / name).mkdir(exist_ok=True)
        neighbours = "".join(f"{_SUBNET}.{n} node{n}\n" for n in range(1, 10))
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{neighbours}")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        mounts = {folder / name: f"/etc/{name}" for name in ("hosts", "resolv.conf")}
        mounts |= {folder / package: needs.ROOT / package for package in PACKAGES}
        mounts[folder] = DISK
        setup = [["mount", "--bind", str(source), str(at)] for source, at in mounts.items()]
        path = os.pathsep.join(filter(None, [str(needs.ROOT), os.environ.get("PYTHONPATH")]))
        places = {"HOME": DISK / "home", "TMPDIR": DISK / "tmp", "PYTHONPATH": path}
        super().__init__([*setup, ["hostname", self.name]], places | environment)

    def plug_in(self):
        peer = ["peer", "name", "eth0", "netns", f"/proc/{self.pid}/ns/net"]
        # In the switch's network, but among this machine's processes, so that the path exists.
        outside = ["nsenter", f"--target={self._switch.pid}", "--net"]
        subprocess.run(
            [*outside, "ip", "link", "add", self.name, "type", "veth", *peer], check=True
        )
        self._switch.run("ip", "link", "set", self.name, "master", "bridge0", "up")
        self.run("ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            self.run("ip", "link", "set", device, "up")
        routes = [line.split()[0] for line in self.run("ip", "route").splitlines()]
        assert routes == [f"{_SUBNET}.0/24"]

    @contextmanager
    def unplugged(self):
        """Its packets vanish, and nobody is told that a connection has closed."""
        self._switch.run("ip", "link", "set", self.name, "nomaster")
        try:
            yield
        finally:
            self._switch.run("ip", "link", "set", self.name, "master", "bridge0")

    def python(self, *arguments, **options):
        return self.start("env", f"--chdir={DISK}/home", sys.executable, *arguments, **options)


class Network(ExitStack):
    """A bridge in a namespace of its own, and the hosts on it."""

    def __enter__(self):
        self._switch = Namespace([["ip", "link", "add", "bridge0", "up", "type", "bridge"]])
        self.callback(self._switch.close)
        return self

    def add_host(self, number, folder, environment):
        host = Host(number, folder, self._switch, environment)
        self.callback(host.close)
        host.plug_in()
        return host
