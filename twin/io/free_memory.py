"""How much memory this machine, or this container, has left."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""The limit, the usage and the part of it that is idle cache, in cgroup v2 and in v1."""


def available_bytes(root: Path = Path("/"), with_own: bool = True) -> int:
    """The memory that is free or reclaimable, and this process's own, which estimates count."""
    try:
        free_bytes = _figure(root / "proc/meminfo", "MemAvailable") * 1024
        own_bytes = _figure(root / "proc/self/status", "RssAnon") * 1024
    except (OSError, ValueError):  # Not Linux.
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([free_bytes, *_room_in_cgroups(root)]) + own_bytes * with_own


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
