"""`twin.read`: a finished run's folder, with its tables as DataFrames."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path

import pandas as pd

from twin.api.arguments import Folder
from twin.errors import OptionError
from twin.io.csv_writer import unguarded
from twin.io.numbers import COUNTS, SMALL
from twin.runs.observer import Result
from twin.scenario import Scenario
from twin.telemetry.folder.reader import RecordedRun, read_run
from twin.telemetry.folder.steps import WEIGHT, rows_of
from twin.telemetry.folder.summary import Summary
from twin.telemetry.folder.writer import COLUMNS, STEPS
from twin.telemetry.report.data import FAULTS, LINKS
from twin.telemetry.report.tables import FAULT_COLUMNS, LinkEnd
from twin.telemetry.wording import (
    STATUS,
    describe_cost,
    describe_fabric,
    describe_sampling,
    describe_steps,
    describe_throughput,
)
from twin.units import SECOND

_WORDS = ("kind", "target", "link", "device")


@dataclass(frozen=True, repr=False, eq=False)
class RunRecord:
    """A finished run. Its tables have the columns of their CSV files."""

    folder: Path
    _run: RecordedRun

    @property
    def summary(self) -> Summary:
        return self._run.summary

    @property
    def scenario(self) -> Scenario:
        return self._run.scenario

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each simulated step. `weight` is how many steps it stands for."""
        rows = self._run.steps
        steps = pd.DataFrame(rows[:, :WEIGHT], columns=list(COLUMNS[STEPS]))
        steps["duration_s"] -= steps["start_s"]  # The reader gives a step's end there.
        for name in ("start_s", "duration_s", "compute_s"):
            steps[name] = steps[name] / SECOND
        steps["last_rank"] = steps["last_rank"].astype("Int64").where(steps["last_rank"] >= 0)
        steps["weight"] = rows[:, WEIGHT]
        return self._with_clock(steps)

    @cached_property
    def faults(self) -> pd.DataFrame:
        return self._with_clock(_table(self.folder / FAULTS, FAULT_COLUMNS))

    @cached_property
    def links(self) -> pd.DataFrame:
        return _table(self.folder / LINKS, LinkEnd._fields)

    def _with_clock(self, table: pd.DataFrame) -> pd.DataFrame:
        if start := self.scenario.start:
            table["time"] = pd.Timestamp(start) + pd.to_timedelta(table["start_s"], unit="s")
        return table

    def _lines(self) -> dict[str, str]:
        summary = self.summary
        lines = {
            "Run": f"{self.scenario.name}: {describe_fabric(self.scenario)}",
            "Status": STATUS[summary["status"]],
            "Failure": summary["failure"],
            "Steps": describe_steps(summary["steps"]),
            "Throughput": describe_throughput(summary),
            "Goodput": describe_cost(summary),
            "Sampling": describe_sampling(summary),
        }
        return {name: text for name, text in lines.items() if text}

    def __repr__(self) -> str:
        return f"<RunRecord: {'; '.join(self._lines().values())}>"

    def _repr_html_(self) -> str:
        rows = (
            f'<tr><th>{name}</th><td style="text-align: left">{escape(text)}</td></tr>'
            for name, text in self._lines().items()
        )
        faults = self.faults.to_html(max_rows=10, index=False) if len(self.faults) else ""
        return f'<div class="tex2jax_ignore"><table>{"".join(rows)}</table>{faults}</div>'


def read(folder: Folder | Result) -> RunRecord:
    """Open the folder of a finished run, or that of what `twin.run` returned."""
    path = folder.folder if isinstance(folder, Result) else Path(folder).absolute()
    return RunRecord(path, read_run(path))


def _table(path: Path, columns: tuple[str, ...]) -> pd.DataFrame:
    cells: dict[str, list[object]] = {name: [] for name in columns}
    for line, row in rows_of(path, columns):
        for name, text in zip(columns, row, strict=True):
            try:
                cells[name].append(_cell(name, text))
            except ValueError:
                raise OptionError(f"{path}:{line}: {name} cannot be {text!r}") from None
    return pd.DataFrame({name: pd.Series(cells[name], dtype=_dtype(name)) for name in columns})


def _dtype(column: str) -> str:
    return "str" if column in _WORDS else "float64" if column.endswith("_s") else "Int64"


def _cell(column: str, text: str) -> object:
    if column in _WORDS:
        return unguarded(text)
    if not text:
        return None
    return (
        float(SMALL.read(text.removesuffix("s").strip()))
        if column.endswith("_s")
        else COUNTS.read_whole(text)
    )
