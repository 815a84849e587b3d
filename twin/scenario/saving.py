"""Writes a scenario back, with every default spelt out."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from twin.io.atomic import replacing
from twin.scenario.fabric.section import Fabric
from twin.scenario.fault_kinds import TARGETS, Fault
from twin.scenario.model import SettingsModel, notation_of
from twin.scenario.scenario import Scenario
from twin.scenario.workload.ops import FlowsOp, Op
from twin.scenario.workload.section import Workload
from twin.scenario.yaml_nodes import TAG, Composer

_FILE_NAME = "scenario.yaml"
_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./*%-]*")


def entries_of(model: SettingsModel) -> dict[str, Any]:
    """The values of a model as a file has them, without the models that it holds."""
    entries = {}
    unused = model.unused()
    for name, field in type(model).model_fields.items():
        value, notation = getattr(model, name), notation_of(field)
        if notation is not None and value is not None and name not in unused:
            entries[field.alias or name] = notation.write(value)
    return entries


def save(scenario: Scenario, folder: str | os.PathLike[str]) -> Path:
    """Writes scenario.yaml and the files that it names into a folder, and returns its path.

    Loading that file gives an equal scenario.
    """
    destination = Path(folder)
    destination.mkdir(parents=True, exist_ok=True)
    path = destination / _FILE_NAME
    path.write_text(text_in(scenario, destination), encoding="utf-8")
    return path


def text_in(scenario: Scenario, destination: Path) -> str:
    """The text of scenario.yaml for a folder, into which it copies any missing named file."""
    if (plugin := scenario.transport.plugin) and plugin.source is not None:
        with replacing(plugin.copy_in(destination)) as draft:
            draft.write_bytes(plugin.source)
    of_file = scenario.fabric.wiring.names if scenario.fabric.wiring else {}
    names = {name: own for name, own in scenario.names.items() if own != of_file.get(name)}
    sections = {
        "names": {name: TARGETS.write(targets) for name, targets in names.items()},
        "fabric": _fabric(scenario.fabric, destination),
        "transport": entries_of(scenario.transport),
        "clustermapper": entries_of(scenario.clustermapper) if scenario.clustermapper else None,
        "workload": _job(scenario.workload, destination),
        "other_jobs": {name: _job(job, destination) for name, job in scenario.other_jobs.items()},
    }
    data = entries_of(scenario) | {name: value for name, value in sections.items() if value}
    text = _dump(data) + "".join(_fault_lines(scenario.faults))
    if expect := entries_of(scenario.expect):
        text += _dump({"expect": expect})
    if scenario.calibration:
        text += _dump({"calibration": entries_of(scenario.calibration)})
    return text


def _fabric(fabric: Fabric, folder: Path) -> dict[str, Any]:
    if fabric.wiring is None:
        return entries_of(fabric)
    name, content = fabric.wiring.name, fabric.wiring.content
    copy = _copy(name, content, f".cables{Path(name).suffix}", folder)
    return {"file": copy} | entries_of(fabric)


def _job(workload: Workload, folder: Path) -> dict[str, Any]:
    entries = entries_of(workload)
    if (model := workload.model) and workload.parallel:
        name = (
            _copy(model.name, model.content, ".model.json", folder) if model.content else model.name
        )
        entries = {"model": name, "parallel": entries_of(workload.parallel)} | entries
    if ranks := workload.rank_map:
        entries["rank_map"] = _copy(ranks.name, ranks.content, ".ranks", folder)
    if workload.trace:
        entries["trace"] = workload.trace.save(folder)
    if sizes := workload.trace_sizes:
        entries["trace_sizes"] = _copy("trace", sizes.content, ".sizes", folder)
    if workload.step:
        entries["step"] = [_op(op, folder) for op in workload.step]
    return entries


def _op(op: Op, folder: Path) -> dict[str, Any]:
    entries = entries_of(op)
    if isinstance(op, FlowsOp) and op.file is not None:
        entries["file"] = _copy(op.file.name, op.file.content, ".cm", folder)
    elif isinstance(op, FlowsOp):
        entries["list"] = [entries_of(flow) for flow in op.flows]
    return entries


def _copy(name: str, content: bytes, suffix: str, folder: Path) -> str:
    """Copies a named file, under a suffix that no result has and never over another file."""
    stem = name.removesuffix(suffix) if name.endswith(suffix) else Path(name).stem
    path, number = folder / f"{stem}{suffix}", 1
    while os.path.lexists(path):
        if path.is_file() and path.read_bytes() == content:
            return path.name
        number += 1
        path = folder / f"{stem}-{number}{suffix}"
    path.write_bytes(content)
    return path.name


def _fault_lines(faults: Sequence[Fault]) -> Iterator[str]:
    """The faults' YAML, written directly because `_dump` takes a millisecond for each."""
    composer = Composer()

    @lru_cache(maxsize=None, typed=True)
    def scalar(value: object) -> str:
        is_word = isinstance(value, str) and _WORD.fullmatch(value)
        if type(value) is int or (is_word and composer.plain_tag(str(value)) == TAG + "str"):
            return f"{value}\n"
        # Any further lines are indented as the items of a fault's list of targets are.
        return _dump({"k": [{"k": [value]}]}).split("- ", 2)[2]

    yield "faults:\n" * bool(faults)
    for fault in faults:
        lead = "  - "
        for key, value in entries_of(fault).items():
            if isinstance(value, list):
                yield f"{lead}{key}:\n"
                yield from (f"      - {scalar(item)}" for item in value)
            else:
                yield f"{lead}{key}: {scalar(value)}"
            lead = "    "


def _dump(data: dict[str, Any]) -> str:
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 2**30
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()
