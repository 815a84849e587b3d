"""The tables that nccl-tests and rccl-tests print, with whatever is left of their headers."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from twin.io.files import InputFile
from twin.study.calibrate.evidence import Evidence, Sweep
from twin.study.calibrate.readers.lines import LineReader

OPS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
}
"""By their names in lower case, without separators."""
MOST_RANKS = 2**22
_TYPE_BYTES = {"half": 2, "bfloat16": 2, "float": 4, "double": 8}
_TYPE_BYTES |= {f"{sign}int{8 * n}": n for sign in ("", "u") for n in (1, 4, 8)}
_TYPE_BYTES |= dict.fromkeys(("f8e4m3", "f8e5m2", "fp8_e4m3", "fp8_e5m2"), 1)
_ROW = re.compile(
    rf"(?<![\w.,])(\d{{1,16}})[\s|]+(\d{{1,16}})[\s|]+({'|'.join(_TYPE_BYTES)})\b"
    r"(?:[\s|]+(sum|prod|max|min|avg|mulsum|none)\b)?(.*)",
    re.IGNORECASE,
)
_NAMES = "all_?reduce|all_?gather|reduce_?scatter|all_?to_?allv?|sendrecv|broadcast|hypercube"
_PROGRAM = re.compile(rf"(?<![a-z_])({_NAMES}|reduce|gather|scatter)_perf", re.IGNORECASE)
_IN_FILE_NAME = re.compile(_NAMES)
_RANK = re.compile(
    r"Rank +(\d{1,7})(?: +Group +(\d+))? +Pid +\d+ +on +(\S+) +device +\d+ +\[[^\]]*\] *(.*)",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"\d{1,12}(\.\d{1,12})?(e[+-]?\d{1,2})?", re.IGNORECASE)
OTHER_OPS = "tests other than all-reduce, all-gather, reduce-scatter and all-to-all"
SPLIT = "tests of several groups at once, under NCCL_TESTS_SPLIT"
_INTERRUPTED = 1.1
"""Out of place and in place take alike. If the first took this much longer, it was disturbed."""


class _Figure(NamedTuple):
    value: float
    rounding: float
    """Half a unit of its last digit."""


class _Row(NamedTuple):
    size_bytes: int
    parts: float
    """The size over that of `count` elements: 1, or the ranks where `count` is one rank's share."""
    reduces: bool
    time_s: float
    bus_ratios: tuple[float, float]
    """The least and the most that busbw over algbw can be, given how they were rounded."""
    is_unchecked_in_place: bool


def undisturbed_s(out_of_place_us: float, in_place_us: float) -> float:
    return (in_place_us if out_of_place_us > _INTERRUPTED * in_place_us else out_of_place_us) / 1e6


def _figure(word: str) -> _Figure:
    if not _FIGURE.fullmatch(word):
        return _Figure(math.nan, 0)
    digits, _, exponent = word.lower().partition("e")
    return _Figure(float(word), 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2])) / 2)


def _timings(size_bytes: int, words: list[str]) -> list[tuple[_Figure, _Figure]]:
    """Each time and its busbw. The columns differ between versions, so a time is known by the
    algbw after it, which is the size over that time."""
    figures, found, at = [*map(_figure, words)], [], 0
    while at + 2 < len(figures):
        time, algbw, busbw = figures[at : at + 3]
        rate = size_bytes / time.value / 1e3 if time.value > 0 else math.nan
        if abs(rate - algbw.value) <= algbw.rounding + 0.01 * rate and "." in "".join(
            words[at + 1 : at + 2] if algbw.value < 1000 else "."
        ):
            if not math.isnan(busbw.value):
                found.append((time, busbw))
            at += 2
        at += 1
    return found


def _row(head: re.Match[str], rest: str) -> _Row | None:
    size_bytes, words = int(head[1]), rest.replace("|", " ").split()[:40]
    if not (timings := _timings(size_bytes, words)):
        return None
    (time, busbw), in_place_us = timings[0], timings[:2][-1][0].value
    low, high = (
        (busbw.value + sign * busbw.rounding) * (time.value + sign * time.rounding) * 1e3
        for sign in (-1.001, 1.001)
    )
    marks = [word for word in words if word.upper() == "N/A"]
    return _Row(
        size_bytes,
        size_bytes / max(int(head[2]), 1) / _TYPE_BYTES[head[3].lower()],
        (head[4] or "none").lower() != "none",
        undisturbed_s(time.value, in_place_us),
        (low / size_bytes, high / size_bytes),
        len(marks) == 1,
    )


def ranks_by_bus_ratio(op: str, low: float, high: float) -> range:
    """busbw is algbw x (n - 1) / n, and twice that for an all-reduce."""
    phases = 2 if op == "all_reduce" else 1
    least, most = (1 / max(1 - ratio / phases, 1 / MOST_RANKS) for ratio in (low, high))
    return range(math.ceil(least), math.floor(most) + 1)


@dataclass
class _Table:
    program: str | None
    hosts: dict[int, str] = field(default_factory=dict)
    """By rank."""
    gpu: str | None = None
    is_split: bool = False
    rows: list[_Row] = field(default_factory=list)
    line: int = 0


class NcclTests(LineReader):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._tables = [_Table(None)]
        self._unfinished: re.Match[str] | None = None
        self._unread: list[int] = []

    def _header(self) -> _Table:
        """The table that a line of a header belongs to."""
        if self._tables[-1].rows:
            self._tables.append(_Table(None))
        return self._tables[-1]

    def feed(self, number: int, line: str) -> None:
        if head := _ROW.search(line):
            self._unfinished = head
            if int(head[1]):
                self._unread.append(number)
                self._finish(head, head[5])
        elif self._unfinished and _FIGURE.fullmatch("".join(line.split()[:1])):
            # NCCL's own messages may come between a row's size and its times.
            self._finish(self._unfinished, line)
        elif "_perf" in line.lower() and "concluded" not in line:
            if program := _PROGRAM.search(line):
                self._header().program = program[1]
        elif rank := _RANK.search(line):
            table = self._header()
            if rank[1] == "0":
                table.hosts = {}
            table.hosts[int(rank[1])], table.gpu = rank[3], rank[4].strip()
            table.is_split |= int(rank[2] or 0) > 0
        elif "out-of-place" in line.lower():
            self._header()

    def _finish(self, head: re.Match[str], rest: str) -> None:
        if int(head[1]) and (row := _row(head, rest)):
            self._unfinished, table = None, self._tables[-1]
            line = self._unread.pop()
            table.line = table.line or line
            table.rows.append(row)

    def evidence(self) -> Evidence:
        found, tables = Evidence(), [table for table in self._tables if table.rows]
        for table in tables:
            source = self.file.path.name + f":{table.line}" * (len(tables) > 1)
            if isinstance(sweep := self._sweep(table, source), Sweep):
                found.sweeps.append(sweep)
                if (last := max(table.hosts, default=0)) >= sweep.ranks[-1]:
                    found.notes.append(f"{source} lists a rank {last}, but its figures show fewer.")
            else:
                found.left_out.append((self.file.path.name, sweep))
        if self._tables[-1].hosts and not self._tables[-1].rows:
            found.left_out.append((self.file.path.name, "a test that began, and gave no results"))
        if self._unread:
            rows = f"{self.file.path.name} ({len(self._unread):,}, from line {self._unread[0]})"
            found.left_out.append((rows, "rows without a time that agrees with their algbw"))
        return found

    def _op(self, table: _Table, largest: _Row) -> str | None:
        """The program's name counts only where the figures allow several collectives."""
        in_name = _IN_FILE_NAME.findall(self.file.path.name.lower().replace("-", "_"))
        name = (table.program or "".join(in_name[:1])).lower().replace("_", "")
        if largest.parts < 1.5:
            is_reduction = largest.reduces and name in ("", "allreduce")
            return "all_reduce" if largest.bus_ratios[0] > 1.01 or is_reduction else None
        if name and name not in OPS:
            return None
        if largest.reduces:
            return "reduce_scatter"
        if OPS.get(name) in ("all_gather", "all_to_all"):
            return OPS[name]
        return "all_to_all" if largest.is_unchecked_in_place else "all_gather"

    def _sweep(self, table: _Table, source: str) -> Sweep | str:
        """A sweep, or why the table is none."""
        largest = max(table.rows)
        if (op := self._op(table, largest)) is None:
            return OTHER_OPS
        if table.is_split:
            return SPLIT
        listed = max(table.hosts, default=-1) + 1
        if op == "all_reduce":
            ranks = ranks_by_bus_ratio(op, *largest.bus_ratios)
            ranks = range(max(ranks.start, listed), ranks.stop) or ranks
        else:
            ranks = range(round(largest.parts), round(largest.parts) + 1)
        if listed in ranks:
            ranks = range(listed, listed + 1)
        if not ranks:
            return "a test whose busbw fits no number of ranks"
        if ranks[-1] < 2:
            return "a test on one rank"
        times_s: dict[int, list[float]] = {}
        for row in table.rows:
            times_s.setdefault(row.size_bytes, []).append(row.time_s)
        per_host = Counter(table.hosts.values())
        is_whole = len(ranks) == 1 and len(table.hosts) == ranks[0]
        return Sweep(
            source,
            op,
            ranks,
            {size: median(times_s[size]) for size in sorted(times_s)},
            hosts=tuple(per_host) if is_whole else (),
            ranks_per_host=max(per_host.values()) if is_whole else None,
            gpu=table.gpu,
        )
