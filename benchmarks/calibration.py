"""Holds the twin against published runs: `python -m benchmarks.calibration FOLDER`.

docs/limits.md has the results. The folder has a table, of which these columns are read:

    megatron_bridge_pretraining.csv: release, model, system, gpus, precision, global_batch,
        micro_batch, seq_len, tp, pp, cp, vp, ep, and derived_step_s, which is a step's tokens over
        the published tokens a second
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import twin
from twin.engine.estimate import estimate
from workloads.training.presets import MODELS

Row = dict[str, str]
Timer = Callable[[dict[str, Any]], float]

_MODELS = {
    "LLAMA3_70B": "llama3-70b",
    "LLAMA3.1_405B": "llama3-405b",
    "DeepSeekV3": "deepseek-v3",
    "Kimi_K2": "kimi-k2",
    "Qwen3_30B_a3B": "qwen3-30b",
    "Qwen3_235B_a22B": "qwen3-235b",
    "GPT OSS 120B": "gpt-oss-120b",
}
_PRECISIONS = {"BF16": "bf16", "FP8": "fp8", "MXFP8": "fp8", "NVFP4": "fp4"}
"""The widest first."""
# The table names only the system. These are its usual NVLink domain, as far as a job whose sizes
# are powers of two uses it, and its usual NIC in Gb/s.
_SYSTEMS = {
    "h100": (8, 400),
    "b200": (8, 400),
    "b300": (8, 800),
    "gb200": (64, 400),
    "gb300": (64, 800),
}


def _rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _gpu(row: Row) -> str:
    return row["system"].removeprefix("DGX-").lower()


def _kind(row: Row) -> tuple[str, str]:
    return _gpu(row), MODELS[_MODELS[row["model"]]].family


def _release(row: Row) -> tuple[int, ...]:
    return tuple(map(int, row["release"].split(".")))


def _fabric(gpus: int, gpus_per_node: int, nic_gbps: int) -> dict[str, Any]:
    return {"gpus": gpus, "gpus_per_node": min(gpus, gpus_per_node), "planes": nic_gbps // 100}


def training(row: Row, **more: object) -> dict[str, Any]:
    gpus, model = int(row["gpus"]), _MODELS[row["model"]]
    sizes = {key: int(row[key].replace("n/a", "1")) for key in ("tp", "cp", "pp", "vp", "ep")}
    # Megatron spreads experts over TP ranks too, and may leave a virtual stage without a layer.
    sizes["ep"] = max(1, sizes["ep"] // sizes["tp"])
    sizes["vp"] = min(sizes["vp"], MODELS[model].layers // sizes["pp"])
    workload = {
        "model": model,
        "parallel": sizes,
        "global_batch": int(row["global_batch"]),
        "micro_batch": int(row["micro_batch"]),
        "sequence": int(row["seq_len"]),
        "gpu": _gpu(row),
        "precision": _PRECISIONS[row["precision"]],
        "skew": 1 if sizes["ep"] > 1 else None,  # These runs force the experts into balance.
    }
    fabric = _fabric(gpus, *_SYSTEMS[_gpu(row)])
    return {"fidelity": "hybrid", "fabric": fabric, "workload": workload | more}


def fitting_rows(rows: Sequence[Row]) -> dict[tuple[str, str], Row]:
    """For each GPU and family: the most GPUs, then the newest release, then the widest precision,
    and then the first in the table.
    """

    def merit(row: Row) -> tuple[object, ...]:
        return int(row["gpus"]), _release(row), -list(_PRECISIONS).index(row["precision"])

    kinds = sorted(set(map(_kind, rows)))
    return {kind: max((row for row in rows if _kind(row) == kind), key=merit) for kind in kinds}


def estimated_s(scenario: dict[str, Any]) -> float:
    return estimate(twin.load(scenario)).step_s


def simulated_s(scenario: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        result = twin.run(twin.load(scenario), out=Path(folder) / "run", local=True)
    return float(result.summary["steps"]["mean_s"])


def fit(row: Row, timer: Timer) -> float:
    """A step's time is almost linear in one over the efficiency."""
    low, high = 0.1, 0.5
    low_s = timer(training(row, efficiency=low))
    while abs(high - low) > 1e-4:
        high_s = timer(training(row, efficiency=high))
        share = (float(row["derived_step_s"]) - high_s) / (high_s - low_s)
        low, low_s, high = high, high_s, min(1, 1 / (1 / high + share * (1 / high - 1 / low)))
    return high


def _table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [" | ".join(map(str, row)) for row in (heading, ["---"] * len(heading), *rows)]
    return "".join(f"| {line} |\n" for line in lines)


def fits_table(rows: Sequence[Row], timer: Timer) -> str:
    keys = ("model", "gpus", "precision", "release")
    fits = [
        (*kind, f"{fit(row, timer):.3f}", ", ".join(row[key] for key in keys))
        for kind, row in fitting_rows(rows).items()
    ]
    return _table(("GPU", "Family", "Efficiency", "Fitted to"), fits)


def _sets_of(row: Row, fitted: Row) -> Iterator[str]:
    yield "All"
    yield "Release of the fitted row" if row["release"] == fitted["release"] else "Other releases"
    yield "Model of the fitted row" if row["model"] == fitted["model"] else "Other models"
    yield f"Family {_kind(row)[1]}"
    yield f"GPU {_gpu(row)}"


def errors_table(rows: Sequence[Row], timer: Timer) -> str:
    fitted, errors = fitting_rows(rows), defaultdict(list)
    times_s: dict[str, float] = {}
    for row in rows:
        if row is not fitted[_kind(row)]:
            scenario = training(row)
            if str(scenario) not in times_s:
                times_s[str(scenario)] = timer(scenario)
            for name in _sets_of(row, fitted[_kind(row)]):
                errors[name].append(times_s[str(scenario)] / float(row["derived_step_s"]) - 1)
    table = []
    for name, each in sorted(errors.items()):
        sizes = (f"{size:.1%}" for size in np.percentile(np.abs(each), [50, 90]))
        worst = max(each, key=abs)
        table.append((name, len(each), f"{np.median(each):+.1%}", *sizes, f"{worst:+.1%}"))
    return _table(("Rows", "Count", "Median error", "Median size", "90th pct.", "Worst"), table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one with the table, or the one above it")
    parser.add_argument("--fit", action="store_true", help="print the efficiencies that fit")
    parser.add_argument("--estimate", action="store_true", help="use twin check's step times")
    options = parser.parse_args()
    below = options.folder / "calibration"
    folder = below if below.is_dir() else options.folder
    timer = estimated_s if options.estimate else simulated_s
    try:
        steps = _rows(folder / "megatron_bridge_pretraining.csv")
    except OSError as error:
        parser.error(str(error))
    if options.fit:
        print(fits_table(steps, timer))
    else:
        print(errors_table(steps, timer))


if __name__ == "__main__":
    main()
