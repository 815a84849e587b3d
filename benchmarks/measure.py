"""Runs the twin's own command, or htsim, and measures the whole tree of processes."""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twin.engine.estimate import Estimate, estimate
from twin.scenario import load

_SAMPLE_EVERY_S = 0.5


@dataclass(frozen=True)
class Measurement:
    summary: dict[str, Any]
    total_s: float
    """The time from starting the command to its exit."""
    peak_bytes: int
    estimate: Estimate
    loopback_bytes: int
    """All that crossed this machine's loopback meanwhile, with TCP's headers and Ray's own talk."""

    @property
    def run_s(self) -> float:
        return float(self.summary["wall_s"]["run"])

    @property
    def rate(self) -> float:
        """Data packets a second, first transmissions only."""
        return int(self.summary["packets"]["data"]) / self.run_s


def _descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [root]
    for process in found:
        found += children.get(process, [])
    return found


def _resident_bytes(root: int) -> int:
    """Private and shared memory. Libraries, which the processes share, are left out."""
    total = 0
    for process in _descendants(root):
        with suppress(OSError):
            status = Path(f"/proc/{process}/status").read_text()
            total += sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) * 1024
    return total


def _loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def twin(
    scenario: Mapping[str, Any],
    *flags: str,
    environment: Mapping[str, str] | None = None,
) -> Measurement:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        path, out = Path(folder, "scenario.yaml"), Path(folder, "run")
        path.write_text(json.dumps(scenario, default=str))
        command = [sys.executable, "-m", "twin", "run", str(path), "--out", str(out), *flags]
        began_s, peak_bytes, sent_bytes = time.monotonic(), 0, _loopback_bytes()
        env = {**os.environ, **(environment or {})}
        with subprocess.Popen(command, stdout=log, stderr=log, env=env) as process:
            while process.returncode is None:
                peak_bytes = max(peak_bytes, _resident_bytes(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_SAMPLE_EVERY_S)
        total_s, sent_bytes = time.monotonic() - began_s, _loopback_bytes() - sent_bytes
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"twin run exited with {process.returncode}:\n{log.read()}")
        summary = json.loads((out / "summary.json").read_text())
    return Measurement(summary, total_s, peak_bytes, estimate(load(scenario)), sent_bytes)


def search(scenario: str, designs: int) -> tuple[float, int]:
    """The whole command's seconds without the packet check, and the designs that it scored."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "search")
        flags = ("--designs", str(designs), "--no-check", "--out", str(out))
        command = [sys.executable, "-m", "twin", "search", scenario, *flags]
        began_s = time.monotonic()
        subprocess.run(command, stdout=sys.stderr, check=True)
        took_s = time.monotonic() - began_s
        with (out / "designs.csv").open(newline="") as file:
            return took_s, len(list(csv.DictReader(file)))


def htsim_rate(binary: Path, matrix: Path, topology: Path) -> float:
    """htsim's new data packets a second, over its whole run."""
    files: Sequence[str] = ("-tm", str(matrix), "-topo", str(topology))
    command = [str(binary), *files, "-sender_cc_only", "-paths", "128", "-end", "100000"]
    with tempfile.TemporaryDirectory() as folder:  # it writes a log where it runs
        began_s = time.monotonic()
        output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        took_s = time.monotonic() - began_s
    return int(re.findall(r"^New: (\d+)", output.stdout, re.MULTILINE)[-1]) / took_s


_BARE_RAY = """
import ray
from actors import embedded_ray

with embedded_ray():
    Idle = ray.remote(num_cpus=0)(type("Idle", (), {"ready": lambda self: None}))
    ray.get([actor.ready.remote() for actor in [Idle.remote(), Idle.remote()]])
"""


def bare_ray() -> float:
    """The seconds to start and stop a Ray with two actors that do nothing."""
    began_s = time.monotonic()
    subprocess.run([sys.executable, "-c", _BARE_RAY], check=True)
    return time.monotonic() - began_s
