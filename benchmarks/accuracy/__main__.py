"""Prints, as Markdown, how far hybrid is from packet on each of a range of seeds."""

import json
import tempfile
from pathlib import Path
from statistics import median
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import twin
from benchmarks.accuracy.cases import Entries, draw

_MEDIAN_BOUND, _WORST_BOUND, _LOST_FACTOR, _LOST_SLACK = 0.03, 0.10, 2, 20


class Result(NamedTuple):
    median_s: float
    worst_s: float
    lost: int
    status: str


class Pair(NamedTuple):
    case: Entries
    packet: Result
    hybrid: Result

    @property
    def median_error(self) -> float:
        return self.hybrid.median_s / self.packet.median_s - 1

    @property
    def worst_error(self) -> float:
        return self.hybrid.worst_s / self.packet.worst_s - 1

    def bounds_met(self) -> dict[str, bool]:
        fewer, more = sorted((self.packet.lost, self.hybrid.lost))
        median_met, worst_met = (
            abs(self.median_error) <= _MEDIAN_BOUND,
            abs(self.worst_error) <= _WORST_BOUND,
        )
        return {
            "Median step within 3%": median_met,
            "Worst step within 10%": worst_met,
            "Both": median_met and worst_met,
            "Lost packets within 2 x or 20": more <= max(_LOST_FACTOR * fewer, fewer + _LOST_SLACK),
            "Same verdict": self.packet.status == self.hybrid.status,
        }

    def row(self) -> str:
        fabric, step = self.case["fabric"], self.case["workload"]["step"]
        ops = ", ".join(f"{op.get('algorithm', '')} {op['op']}".strip() for op in step[1:])
        faults = ", ".join(f"{each['kind']} `{each['target']}`" for each in self.case["faults"])
        ratio = fabric["gpus_per_t0"] // fabric["t1_per_plane"]
        cells = (
            *(self.case["seed"], f"{fabric['gpus']}, {ratio}:1", ops, faults),
            *(f"{self.median_error:+.1%}", f"{self.worst_error:+.1%}"),
            f"{self.packet.lost} / {self.hybrid.lost}",
            " / ".join(dict.fromkeys((self.packet.status, self.hybrid.status))),
        )
        return f"| {' | '.join(map(str, cells))} |"


def _result(case: Entries, fidelity: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        summary = twin.run(twin.load(case | {"fidelity": fidelity}), out=out, local=True).summary
        lines = (out / "steps.csv").read_text().splitlines()[1:]
    steps_s = [float(line.split(",")[2]) for line in lines] or [summary["simulated_s"]]
    return Result(median(steps_s), max(steps_s), summary["packets"]["lost"], summary["status"])


def _print_totals(pairs: list[Pair]) -> None:
    print("\n| Bound | Met in |\n|---|---|")
    for bound in pairs[0].bounds_met():
        print(f"| {bound} | {sum(pair.bounds_met()[bound] for pair in pairs)} of {len(pairs)} |")
    print(
        "\n| Size of the error | Half | Three quarters | Nine tenths | All |\n|---|---|---|---|---|"
    )
    for name in ("median", "worst"):
        errors = [abs(getattr(pair, f"{name}_error")) for pair in pairs]
        sizes = np.quantile(errors, [0.5, 0.75, 0.9, 1], method="inverted_cdf")
        print(f"| {name.title()} step | {' | '.join(f'{size:.1%}' for size in sizes)} |")


def main(
    first: Annotated[int, typer.Argument(help="Seeds below 1000 were used in development.")] = 1000,
    count: Annotated[int, typer.Argument(min=1)] = 48,
    transport: Annotated[str, typer.Option(help="The section, as JSON.")] = "{}",
) -> None:
    """Run each seed's scenario at both fidelities. A pair takes about six seconds."""
    settings: dict[str, Any] = {"transport": json.loads(transport)}
    print("| Seed | GPUs | Ops | Faults | Median | Worst | Lost: packet / hybrid | Job |")
    print("|---|---|---|---|---|---|---|---|")
    pairs = []
    for seed in range(first, first + count):
        case = draw(seed) | settings
        pairs.append(Pair(case, _result(case, "packet"), _result(case, "hybrid")))
        print(pairs[-1].row(), flush=True)
    _print_totals(pairs)


typer.run(main)
