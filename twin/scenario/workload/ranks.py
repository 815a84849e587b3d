"""Lists of ranks, such as `0-3,8-11`, held as runs of consecutive numbers in their given order."""

import re
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from twin.scenario.fabric.section import MAX_GPUS
from twin.scenario.notation import Notation, Reading, shown

_RUN = r"\s*([0-9]+)\s*(?:-\s*([0-9]+)\s*)?"


def _runs_in(noun: str, item: object) -> list[range]:
    if isinstance(item, range) and item.step == 1 and 0 <= item.start < item.stop:
        return [item]
    runs = []
    for part in str(item).split(","):
        match = re.fullmatch(_RUN, part)
        if match is None:
            raise ValueError(f"{shown(item)} is not like 3, 0-7, 0-3,8-11 or [0, 2, 4]")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise ValueError(f"{first}-{last} runs backwards; write {last}-{first}")
        if last >= MAX_GPUS:
            raise ValueError(f"there is no {noun} {last}: a fabric has at most {MAX_GPUS} GPUs")
        runs.append(range(first, last + 1))
    return runs


def _read(noun: str, value: object, reading: Reading | None) -> tuple[range, ...]:
    runs: list[range] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        for run in _runs_in(noun, item):
            if runs and runs[-1].stop == run.start:
                runs[-1] = range(runs[-1].start, run.stop)
            else:
                runs.append(run)
    if not runs:
        raise ValueError(f"is empty; name a {noun}, or leave the key out for all of them")
    for before, after in pairwise(sorted(runs, key=lambda run: run.start)):
        if after.start < before.stop:
            raise ValueError(f"names {noun} {after.start} twice")
    return tuple(runs)


def _write(runs: tuple[range, ...]) -> str:
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


_ITEM = {"type": ["integer", "string"], "minimum": 0, "pattern": f"^{_RUN}(,{_RUN})*$"}
_SCHEMA = _ITEM | {"type": ["integer", "string", "array"], "items": _ITEM, "minItems": 1}
RANKS = Notation(partial(_read, "rank"), _SCHEMA, _write)


class NamedHosts(NamedTuple):
    """Hosts or nodes by name, as a scenario has them, and their GPUs in that order."""

    names: tuple[str, ...]
    gpus: tuple[int, ...]


def _read_nodes(value: object, reading: Reading | None) -> tuple[range, ...] | NamedHosts:
    return value if isinstance(value, NamedHosts) else _read("node", value, reading)


def _write_nodes(nodes: tuple[range, ...] | NamedHosts) -> str | list[str]:
    if isinstance(nodes, NamedHosts):
        return nodes.names[0] if len(nodes.names) == 1 else list(nodes.names)
    return _write(nodes)


_NODE = {"type": ["integer", "string"], "minimum": 0, "pattern": f"^{_RUN}(,{_RUN})*$|[A-Za-z]"}
NODES = Notation(
    _read_nodes, _SCHEMA | _NODE | {"type": _SCHEMA["type"], "items": _NODE}, _write_nodes
)
