"""Results of nccl-tests that were gathered in a table: a row for each size."""

import re
from collections import defaultdict
from statistics import median

from twin.io.files import InputFile
from twin.io.numbers import COUNTS
from twin.io.tables import InputTable, Row, find_columns, find_table
from twin.io.times import unit_seconds
from twin.study.calibrate.evidence import Evidence, Sweep
from twin.study.calibrate.readers.nccl_tests import MOST_RANKS, OPS
from twin.units import SIZE

_TIME_UNIT = "[nmuμ]?s|[mu]?secs?"
_TITLES = {
    "op": "op|operation|collective|coll",
    "ranks": "gpus|ranks|n ?ranks|n ?gpus|num gpus|world size",
    "size": "bytes|size|size bytes|size b|message size",
    "time": f"(time|latency)( ({_TIME_UNIT}))?",
    "run": "run|name|test",
    "domain": "gpus per (scale ?up domain|node)",
}


def _is_header(cells: list[str]) -> bool:
    return find_columns(cells, _TITLES).keys() >= {"op", "ranks", "size", "time"}


def _count(cell: str) -> int:
    if not 0 < (count := COUNTS.read_whole(cell)) <= MOST_RANKS:
        raise ValueError(f"{cell[:40]!r} is not a number of GPUs")
    return count


def _size_bytes(cell: str) -> int:
    if re.search("[0-9][eE][+-]?[0-9]", cell):
        raise ValueError(f"{cell[:40]!r} was rounded by a spreadsheet; write the size in full")
    return SIZE.read(cell) if cell[-1:].isalpha() else COUNTS.read_whole(cell)


def _times_s(table: InputTable, rows: list[Row], column: int) -> list[float]:
    """nccl-tests prints microseconds, so those are the unit of a title without one."""
    unit = re.search(rf"(?<![a-z])({_TIME_UNIT})\W*$", table.header[column].lower())
    title_s = (unit and unit_seconds(unit[1])) or 1e-6
    numbers = table.numbers.settled_by(cells[column] for _, cells in rows)

    def read(cell: str) -> float:
        amount, own = numbers.read_amount(cell)
        if not amount or (own and not unit_seconds(own.lower())):
            raise ValueError(f"{cell[:40]!r} is not a time like 43.5")
        return float(amount) * (unit_seconds(own.lower()) or title_s)

    return table.column(rows, column, read)


def read_nccl_table(file: InputFile) -> Evidence:
    found = Evidence()
    if (table := find_table(file, _is_header)) is None:
        return found
    columns, rows = find_columns(table.header, _TITLES), list(table.checked_rows())
    rows = [row for row in rows if row[1][columns["size"]] or row[1][columns["time"]]]
    figures = zip(
        rows,
        table.column(rows, columns["ranks"], _count),
        table.column(rows, columns["domain"], _count) if "domain" in columns else [0] * len(rows),
        table.column(rows, columns["size"], _size_bytes),
        _times_s(table, rows, columns["time"]),
        strict=True,
    )
    runs: dict[tuple[str, str, int, int], dict[int, list[float]]] = defaultdict(dict)
    for (line, cells), ranks, domain, size_bytes, time_s in figures:
        if not (op := re.sub("[^a-z]|perf$", "", cells[columns["op"]].lower())):
            raise file.refusal("has a row that names no collective", line)
        run = cells[columns["run"]] if "run" in columns else ""
        if size_bytes:
            runs[run, op, int(ranks), int(domain)].setdefault(int(size_bytes), []).append(time_s)
    for (run, op, ranks, domain), times_s in sorted(runs.items()):
        source = file.path.name + f" ({run[:60]})" * bool(run)
        if op in OPS and ranks > 1:
            by_size = {size: median(times_s[size]) for size in sorted(times_s)}
            sweep = Sweep(
                source, OPS[op], range(ranks, ranks + 1), by_size, gpus_per_node=domain or None
            )
            found.sweeps.append(sweep)
        else:
            found.left_out.append((source, f"{op[:40]} on {ranks} GPUs is not fitted"))
    return found
