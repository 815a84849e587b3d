"""Whether the joined Ray cluster can grow. Ray has no public call for that, but `ray status`."""

import os
import re
import subprocess
import sys
from enum import Enum, auto

import ray

from actors.cluster import settings_for

_STATUS_S = 30
_RAY_COMMAND = (
    "from importlib.metadata import entry_points\n"
    "entry_points(group='console_scripts')['ray'].load()()"
)


class Autoscaler(Enum):
    ABSENT = auto()
    IDLE = auto()
    LAUNCHING = auto()


def autoscaler() -> Autoscaler:
    address = ray.get_runtime_context().gcs_address
    try:
        status = subprocess.run(
            [sys.executable, "-P", "-c", _RAY_COMMAND, "status", "--address", address],
            env={**os.environ, **settings_for(address)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_STATUS_S,
        )
    except subprocess.TimeoutExpired:
        return Autoscaler.ABSENT
    return read_status(status.stdout)


def read_status(text: str) -> Autoscaler:
    """Without an autoscaler, Ray names each node's type after the node's id."""
    nodes, has_report, pending = text.partition("\nPending:\n")
    if not has_report or re.search(r"^ \d+ node_[0-9a-f]{56}$", nodes, re.MULTILINE):
        return Autoscaler.ABSENT
    return Autoscaler.IDLE if pending.startswith(" (no pending") else Autoscaler.LAUNCHING
