"""A Ray cluster on several hosts, and `twin run` on any of them."""

import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import contextmanager

from tests.actors.processes import eventually, kernel_cache
from tests.cluster.hosts import DISK, PACKAGES, Network
from tests.needs import ROOT
from tests.telemetry.made_up import TINY, rows, summary_in

CPUS_PER_NODE = 2
PATIENCE_S = 600
"""For whatever has no promised time. Kernels may have to be compiled on a busy machine."""

SCENARIO = f"""{TINY}
faults:
  - {{kind: down, target: p0-t1-0, at: 105us, for: 500us}}
  - {{kind: loss, target: p1-t1-1, at: 0us, rate: 5%}}
"""

RAY = ("-m", "ray.scripts.scripts")
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TMPDIR": DISK / "tmp",
    "TWIN_CACHE_DIR": DISK / "cache",
    **{name: value for name, value in os.environ.items() if name == "NUMBA_BOUNDSCHECK"},
}
_WARM = """
from actors.group import load_kernels
from twin.engine.packet import shard
load_kernels(shard.load_kernels)
"""
_AWAIT_NODES = """
import sys, time
from actors import free_cpus, joined_ray
with joined_ray(sys.argv[1]):
    while free_cpus() < int(sys.argv[2]):
        time.sleep(0.1)
"""


def succeed(process):
    output, errors = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0, output + errors
    return output


class Run:
    """`twin run` on one host, with its results on that host's disk."""

    def __init__(self, host, name, *flags, source="tiny.yaml"):
        self.out = host.folder / "home" / name
        self.process = host.python("-m", "twin", "run", source, "--out", name, *flags)

    def steps(self):
        return rows(self.out / "steps.csv") if (self.out / "steps.csv").exists() else []

    def wait_for_a_step(self):
        known = len(self.steps())
        eventually(lambda: len(self.steps()) > known or self.process.poll() is not None, PATIENCE_S)
        assert self.process.poll() is None, self.process.stderr.read()
        assert len(self.steps()) > known

    def summary(self):
        self.output = succeed(self.process)
        return summary_in(self.out)

    def failure(self):
        self.output, errors = self.process.communicate(timeout=PATIENCE_S)
        return self.process.returncode, errors


def actors_on(host):
    """Process ids, by the titles that Ray gives its workers."""
    titles = host.run("sh", "-c", "grep -saz '^ray::' /proc/[0-9]*/cmdline || true")
    return [int(pid) for pid in re.findall(r"/proc/(\d+)/cmdline:ray::\w+Actor", titles)]


def wait_for_free_cpus(host, address, count):
    succeed(host.python("-c", _AWAIT_NODES, address, count))


def _install(folder):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package)
    if kernel_cache().exists():
        shutil.copytree(kernel_cache(), folder / "cache")
    (folder / "home").mkdir()
    (folder / "home" / "tiny.yaml").write_text(SCENARIO)
    (folder / "home" / ".ray").mkdir(0o700)
    (folder / "home" / ".ray" / "auth_token").touch(0o600)
    (folder / "home" / ".ray" / "auth_token").write_text(secrets.token_hex(32))
    # With this file, Ray does not ask the cloud metadata addresses where it is.
    (folder / "home" / "ray_bootstrap_config.yaml").write_text("{}\n")


@contextmanager
def some_hosts(folder, count):
    """The first compiles whatever this machine's cache lacks, and the others get copies."""
    with Network() as network:
        _install(folder / "1")
        hosts = [network.add_host(1, folder / "1", _SETTINGS)]
        succeed(hosts[0].python("-c", _WARM))
        for number in range(2, count + 1):
            disk = shutil.copytree(folder / "1", folder / str(number))
            hosts.append(network.add_host(number, disk, _SETTINGS))
        yield hosts


def start_node(host, *flags, python=(sys.executable,)):
    """Returns a function that waits until the node has started."""
    own = [f"--node-ip-address={host.address}", f"--object-store-memory={2**27}"]
    with (path := host.folder / "ray.log").open("w") as log:
        command = [*python, *RAY, "start", "--block", *own, *flags]
        process = host.start("env", "--chdir=/", *command, stdout=log, stderr=subprocess.STDOUT)

    def wait():
        def has_started():
            return "Ray runtime started" in path.read_text()

        eventually(lambda: has_started() or process.poll() is not None, PATIENCE_S)
        assert has_started(), path.read_text()

    return wait


def start_ray(hosts, cpus):
    """Make the first host the head, and return its address."""
    address = f"{hosts[0].address}:6379"
    roles = [["--head", "--include-dashboard=false"]] + [[f"--address={address}"]] * len(hosts)
    for wait in [
        start_node(host, *role, f"--num-cpus={count}")
        for host, role, count in zip(hosts, roles, cpus, strict=False)
    ]:
        wait()
    return address
