"""Whether a run fits the memory that this machine can give it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from twin.engine.estimate import Estimate, estimate
from twin.errors import OptionError
from twin.scenario import Scenario, format_size, load
from twin.telemetry.wording import counted

_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""The limit, the usage and the part of it that is idle cache, in cgroup v2 and in v1."""
_SMALLEST = {"fabric": {"gpus": 2}, "workload": {"step": [{"op": "all_reduce", "size": "8B"}]}}


def available_bytes(root: Path = Path("/"), with_own: bool = True) -> int:
    """The memory that is free or reclaimable, and this process's own, which estimates count."""
    try:
        free_bytes = _figure(root / "proc/meminfo", "MemAvailable") * 1024
        own_bytes = _figure(root / "proc/self/status", "RssAnon") * 1024
    except (OSError, ValueError):  # Not Linux.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([free_bytes, *_room_in_cgroups(root)]) + own_bytes * with_own


def shortfall(scenario: Scenario, cost: Estimate, room_bytes: int) -> str | None:
    """Why the run does not fit, and what to change."""
    if cost.memory_bytes <= room_bytes:
        return None
    changes = ["lower fabric.gpus"]
    if cost.busiest_nic_qps > 8 * scenario.transport.qps_per_peer:
        changes.append(f"give ops a smaller group_size (they open {counted(cost.qps, 'QP')})")
    if scenario.transport.qps_per_peer > 1:
        changes.append("lower transport.qps_per_peer")
    if scenario.payload:
        changes.append("turn payload off")
    elsewhere = "spread the run over a cluster with --ray"
    if scenario.fidelity == "hybrid":  # Its flow model stays in this process.
        elsewhere = "run it on a larger machine"
    return (
        f"it needs about {format_size(cost.memory_bytes)} of memory, and "
        f"{format_size(room_bytes)} is available; {', '.join(changes)}, free some memory, "
        f"or {elsewhere}"
    )


def require_room(scenario: Scenario) -> None:
    if reason := shortfall(scenario, estimate(scenario), available_bytes()):
        raise OptionError(f"{scenario.name} does not fit this machine: {reason}")


def checkpoint_bytes(scenario: Scenario, local: bool) -> int:
    """The memory for the shards' copies during a checkpoint. Ray makes one more on the way."""
    shards_bytes = estimate(scenario.without_faults()).memory_bytes
    shards_bytes -= estimate(load(_SMALLEST)).memory_bytes
    return max(shards_bytes, 0) * (2 if local else 3)


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """The bytes left under each memory limit of this process's cgroup and its ancestors."""
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, name = line.split(":", 2)
        hierarchy = "memory" if "memory" in controllers.split(",") else controllers
        if hierarchy not in _CGROUP_FILES:
            continue
        limit, usage, cache = _CGROUP_FILES[hierarchy]
        group = PurePosixPath(name.lstrip("/"))
        for each in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / hierarchy / each
            with suppress(OSError, ValueError):  # A container hides groups, and "max" is no limit.
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                yield max(room + _figure(folder / "memory.stat", cache), 0)


def _figure(path: Path, name: str) -> int:
    match = re.search(rf"^{name}:?\s+(\d+)", path.read_text(), re.MULTILINE)
    if match is None:
        raise ValueError(f"{path} has no {name}")
    return int(match[1])
