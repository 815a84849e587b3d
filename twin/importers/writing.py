"""The new scenario: the user's own file, with what the import adds."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta, tzinfo
from pathlib import Path

from ruamel.yaml.comments import CommentedMap, CommentedSeq

from twin.importers.evidence import Outage
from twin.importers.window import Window
from twin.importers.wording import percent
from twin.io import limits
from twin.io.times import TimeReader, moment
from twin.scenario.editing import ScenarioFile
from twin.scenario.loader import load
from twin.units import TIME, US

# ruamel.yaml takes a millisecond to write a fault, so their lines are put in as text.
_NAMES_GO_HERE, _FAULTS_GO_HERE = "twin-import-names", "twin-import-faults"


class BaseScenario:
    """The scenario of --into, with its comments and its layout."""

    def __init__(self, source: str, clock: TimeReader) -> None:
        self.scenario = load(source)
        self._file = ScenarioFile(source)
        self.clock_times_us: dict[int, int] = {}
        """The clock time of each fault that has one, by its position."""
        written = self._file.data.get("faults") or ()  # The wiring's faults come after these.
        for index, (fault, keys) in enumerate(zip(self.scenario.faults, written, strict=False)):
            if self.scenario.start and ":" in str(keys.get("at")):
                at = self.scenario.start + timedelta(microseconds=(fault.at_ps or 0) // US)
                self.clock_times_us[index] = clock.microseconds(at)

    def template(self, window: Window, zone: tzinfo, folder: Path) -> str:
        """The text for a file in `folder`, with two lines that `fill` replaces."""
        data = self._file.data
        self._file.move_to(folder)
        if not window.is_timeless:
            self._set_times(window, zone)
        if not data.get("names"):
            _put(data, "names", CommentedMap(), before="faults")
        if not data.get("faults"):
            data["faults"] = CommentedSeq()
        data["names"][_NAMES_GO_HERE] = 0
        data["faults"].append(_FAULTS_GO_HERE)
        for holder in (data, data["names"], data["faults"]):
            holder.fa.set_block_style()
        return self._file.text()

    def _set_times(self, window: Window, zone: tzinfo) -> None:
        data = self._file.data
        for index, time_us in self.clock_times_us.items():
            data["faults"][index]["at"] = _clock_time(time_us, zone)
        _put(data, "start", _clock_time(window.start_us, zone), before="fabric")
        workload = data["workload"]
        duration = TIME.write((window.end_us - window.start_us) * US)
        _put(workload, "duration", duration, before="steps")
        if "steps" in workload:
            comment = workload.ca.items.get("steps")
            del workload["steps"]
            if comment:
                workload.ca.items["duration"] = comment


def _put(holder: CommentedMap, key: str, value: object, before: str) -> None:
    keys = [name for name, _ in holder.non_merged_items()]
    if key in keys or before not in keys:
        holder[key] = value
    else:
        holder.insert(keys.index(before), key, value)


def fill(template: str, names: Mapping[str, Sequence[str]], faults: Sequence[str]) -> str:
    name_lines = [f"{_quoted(name)}: {_targets(targets)}" for name, targets in names.items()]
    for key, mark, lines in (
        ("names", f"{_NAMES_GO_HERE}: 0", name_lines),
        ("faults", f"- {_FAULTS_GO_HERE}", [f"- {fault}" for fault in faults]),
    ):
        before, _, after = template.partition(mark + "\n")
        *above, indent = before.split("\n")
        below: list[str] = []
        while above[-1][:1] in ("", "#"):  # These comments are about the next section.
            below.insert(0, above.pop())
        if not lines and above[-1].startswith(f"{key}:"):  # An empty section is refused.
            above.pop()
        template = "\n".join([*above, *(indent + line for line in lines), *below, after])
    return template


def fault_line(outage: Outage, name: str, is_guess: bool, window: Window, zone: tzinfo) -> str:
    entries = {"kind": outage.kind, "target": _quoted(name)}
    if outage.start_us >= window.start_us and not window.is_timeless:
        entries["at"] = _clock_time(outage.start_us, zone)
    if outage.end_us - window.start_us <= limits.WINDOW_US:
        entries["for"] = TIME.write((outage.end_us - max(outage.start_us, window.start_us)) * US)
    if outage.amount is not None:
        entries["rate" if outage.kind == "loss" else "factor"] = percent(outage.amount)
    if outage.direction != "both":
        entries["direction"] = outage.direction
    if "at" in entries:
        entries["at"] = f'"{entries["at"]}"'
    line = "{" + ", ".join(f"{key}: {value}" for key, value in entries.items()) + "}"
    remarks = "".join(filter(str.isprintable, outage.remark)), "placed by a guess" * is_guess
    remark = "; ".join(filter(None, remarks))
    return f"{line}  # {remark}" if remark else line


def _clock_time(time_us: int, zone: tzinfo) -> str:
    time = moment(time_us, zone)
    return re.sub(r"(\.[0-9]*?)0+(?=[+-])", r"\1", time.isoformat()).replace("+00:00", "Z")


def _quoted(name: str) -> str:
    if re.fullmatch(r"[a-z][a-z0-9_.-]*[0-9]", name):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _targets(targets: Sequence[str]) -> str:
    if len(targets) > 1:
        return json.dumps(list(targets))
    is_plain = re.fullmatch(r"[A-Za-z][\w./:{}*+-]*[0-9}]", targets[0])
    return targets[0] if is_plain else json.dumps(targets[0])
