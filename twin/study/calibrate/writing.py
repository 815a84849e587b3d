"""The new scenario: the user's own file, with the fitted keys and their evidence."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap

from twin.scenario.calibration import Calibration
from twin.scenario.editing import ScenarioFile
from twin.scenario.saving import entries_of
from twin.study.calibrate.results import FittedKey

_MARK = "calibrated:"
_OLD_EVIDENCE = re.compile(rf"\s*[#;] {_MARK} .*")
_PLACEHOLDER = "twin-calibrate-{}-goes-here"
"""ruamel.yaml ties a comment to the line above it, so fitted lines are put in as text."""
_RECORD_TITLE = "# Written by `twin calibrate`. Answers quote it, and say if it is out of date."


def _flow(value: object) -> str:
    """The values are the twin's own words and quantities, which need no quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _evidence(text: str) -> str:
    return f"{_MARK} {''.join(filter(str.isprintable, text))}"


def _holder(file: ScenarioFile, key: str) -> tuple[Any, str]:
    """The mapping that has a dotted key, with all on the way to it in block style."""
    holder, (*outer, name) = file.data, key.split(".")
    for part in outer:
        holder.fa.set_block_style()
        if not part.isdecimal() and not holder.get(part):
            holder[part] = CommentedMap()
        holder = holder[int(part) if part.isdecimal() else part]
    holder.fa.set_block_style()
    return holder, name


def _cut(file: ScenarioFile, key: str) -> None:
    """Removes a key by its lines, and keeps the user's comments among them."""
    holder, name = _holder(file, key)
    if name not in dict(holder.non_merged_items()):
        return
    file.read(text := file.text())
    first, indent = _holder(file, key)[0].lc.key(name)
    lines = text.splitlines()
    for number, line in enumerate(lines[first:], first):
        words = line.lstrip()
        if words[:1] not in ("", "#"):
            if number > first and len(line) - len(words) <= indent:
                break
            comment = _OLD_EVIDENCE.sub("", line).partition(" #")[2]
            lines[number] = f"{' ' * indent}#{comment}" if comment else _RECORD_TITLE
    file.read("".join(f"{line}\n" for line in lines if line != _RECORD_TITLE))


def _fill(lines: list[str], placeholder: str, key: FittedKey, is_new: bool) -> None:
    # Two keys are one line where an alias repeats an op.
    if (at := next((n for n, line in enumerate(lines) if placeholder in line), None)) is None:
        return
    lead, _, own = lines.pop(at).replace(f'"{placeholder}"', placeholder).partition(placeholder)
    own = _OLD_EVIDENCE.sub("", own.removeprefix("'")).strip()
    comment = f"{own}; {_evidence(key.evidence)}" if own else f"# {_evidence(key.evidence)}"
    new = [f"{lead.removesuffix(chr(39))}{_flow(key.value)}  {comment}"]
    if isinstance(key.value, list):
        indent = " " * (len(lead) - len(lead.lstrip()) + 2)
        items = zip(key.value, key.remarks, strict=True)
        new = [f"{lead} {comment}", *(f"{indent}- {_flow(v)}  # {_evidence(r)}" for v, r in items)]
    while is_new and lines[at - 1].lstrip()[:1] in ("", "#"):  # These are about what comes next.
        at -= 1
    lines[at:at] = new


def scenario_text(
    source: str | os.PathLike[str], keys: Mapping[str, FittedKey], folder: Path
) -> str:
    """The text for a file in `folder`, without a `calibration` section."""
    file = ScenarioFile(source)
    file.move_to(folder)
    _cut(file, "calibration")
    for key, fitted in keys.items():
        if fitted.value is None or isinstance(fitted.value, list):
            _cut(file, key)
    kept, is_new = {key: each for key, each in keys.items() if each.value is not None}, {}
    for number, key in enumerate(kept):
        holder, name = _holder(file, key)
        is_new[key] = name not in dict(holder.non_merged_items())
        holder[name] = _PLACEHOLDER.format(number)
    lines = file.text().splitlines()
    for number, (key, fitted) in enumerate(kept.items()):
        _fill(lines, _PLACEHOLDER.format(number), fitted, is_new[key])
    return "\n".join(lines).rstrip() + "\n"


def record_text(record: Calibration) -> str:
    entries = entries_of(record).items()
    lines = [f"  {key}: {_flow(value)}" for key, value in entries if value or key == "fitted"]
    return "\n".join(["", _RECORD_TITLE, "calibration:", *lines, ""])
