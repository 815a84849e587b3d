"""Holds the twin against published runs: `python -m benchmarks.calibration FOLDER`.

docs/limits.md has the results. The folder has a table, of which these columns are read:

    megatron_bridge_pretraining.csv: release, model, system, gpus, precision, global_batch,
        micro_batch, seq_len, fsdp, tp, pp, cp, vp, ep, and derived_step_s, which is a step's tokens
        over the published tokens a second
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

import twin
from twin.engine.estimate import estimate
from twin.engine.plan import job_programs
from twin.scenario.workload.training_program import cluster_of
from workloads.timing import CriticalPath
from workloads.training.compute import KERNELS, Speed, derived_times, of_slowest_stage
from workloads.training.gpus import GPUS

Row = dict[str, str]
Constants = dict[str, float]

_MODELS = {
    "LLAMA3_8B": "llama3-8b",
    "LLAMA3_70B": "llama3-70b",
    "LLAMA3.1_405B": "llama3-405b",
    "DeepSeekV3": "deepseek-v3",
    "Kimi_K2": "kimi-k2",
    "Qwen3_30B_a3B": "qwen3-30b",
    "Qwen3_235B_a22B": "qwen3-235b",
    "GPT OSS 120B": "gpt-oss-120b",
}
_PRECISIONS = {"BF16": "bf16", "FP8": "fp8", "MXFP8": "mxfp8", "NVFP4": "fp4"}
# The table names only the system. These are its usual NVLink domain, as far as a job whose sizes
# are powers of two uses it, and its usual NIC in Gb/s.
_SYSTEMS = {
    "h100": (8, 400),
    "b200": (8, 400),
    "b300": (8, 800),
    "gb200": (64, 400),
    "gb300": (64, 800),
}
_SHARES = {
    "h100": ("hopper", "in_server"),
    "b200": ("blackwell", "in_server"),
    "b300": ("ultra", "in_server"),
    "gb200": ("blackwell", "in_rack"),
    "gb300": ("ultra", "in_rack"),
}
"""The names of each GPU's `product_share` and `expert_share` among the constants."""
_OF_KERNELS = {"mxfp8": 1.8, "fp4": 3.6, "value_bytes": 6.0, "weight_bytes": 4.0}
_SHIPPED: Constants = {name: getattr(KERNELS, name) for name in _OF_KERNELS} | {
    name: share
    for gpu, names in _SHARES.items()
    for name, share in zip(names, (GPUS[gpu].product_share, GPUS[gpu].expert_share), strict=True)
}
_UNFITTED: Constants = dict.fromkeys(_SHIPPED, 0.7) | _OF_KERNELS
"""Where a fit starts, and what it keeps of a constant on which none of its runs depends."""
_PULL_TO_UNFITTED, _OUTLYING_ERROR = 0.02, 0.05
_SCALES = (0.25, 0.5, 0.75, 1, 1.4, 2, 3, 5)


def training(row: Row) -> dict[str, Any]:
    """The scenario of a row. What the table does not give is left to the defaults."""
    gpus, gpu = int(row["gpus"]), row["system"].removeprefix("DGX-").lower()
    sizes = {key: int(row[key].replace("n/a", "1")) for key in ("tp", "cp", "pp", "vp", "ep")}
    sizes["ep"] = max(1, sizes["ep"] // sizes["tp"])  # Megatron spreads experts over TP ranks too.
    workload = {
        "model": _MODELS[row["model"]],
        "parallel": sizes,
        "global_batch": int(row["global_batch"]),
        "micro_batch": int(row["micro_batch"]),
        "sequence": int(row["seq_len"]),
        "gpu": gpu,
        "precision": _PRECISIONS[row["precision"]],
        "data_parallel": "fsdp" if int(row["fsdp"] or 0) else None,
        "skew": 1 if sizes["ep"] > 1 else None,  # These runs force the experts into balance.
    }
    node, nic_gbps = _SYSTEMS[gpu]
    fabric = {"gpus": gpus, "gpus_per_node": min(gpus, node), "planes": nic_gbps // 100}
    return {"fidelity": "hybrid", "fabric": fabric, "workload": workload}


class SetUp:
    """A scenario's critical path, as a function of its compute.

    Once the pipeline is full, each round of microbatches adds the same. So two short steps give a
    long one.
    """

    def __init__(self, scenario: dict[str, Any]) -> None:
        self.scenario, self._workload = scenario, twin.load(scenario).workload
        job = self._job = self._workload.job()
        self._shipped_ps = of_slowest_stage(job, self._workload.compute_times().forward_ps)
        rounds = job.microbatches / job.pp
        two, three = (self._steps_s(min(each, rounds)) for each in (2, 3))
        self._curve_s = two + (three - two) * (rounds - 2)

    def _steps_s(self, rounds: float) -> Any:
        job = self._job
        batch = round(rounds * job.pp) * job.dp * job.micro_batch
        short = twin.load(self.scenario, set={"workload.global_batch": batch})
        rates = cluster_of(short.fabric, short.transport.mtu_bytes)
        path = CriticalPath(job_programs(short)[0], rates)
        return np.array([path.step_s(scale) for scale in _SCALES])

    def scale(self, constants: Constants) -> float:
        """Its compute with those constants, over that with the shipped ones."""
        name = self._workload.gpu
        products, experts = (constants[each] for each in _SHARES[name])
        gpu = replace(GPUS[name], product_share=products, expert_share=experts)
        kernels = KERNELS._replace(**{each: constants[each] for each in _OF_KERNELS})
        times = derived_times(self._job, Speed(gpu, self._workload.precision, kernels), None)
        return of_slowest_stage(self._job, times.forward_ps) / self._shipped_ps

    def step_s(self, scale: float) -> float:
        return float(np.interp(scale, _SCALES, self._curve_s))

    def scale_for(self, step_s: float) -> float:
        return float(np.interp(step_s, self._curve_s, _SCALES))


@cache
def _set_up(scenario: str) -> SetUp:
    return SetUp(json.loads(scenario))


@dataclass(frozen=True)
class Run:
    model: str
    system: str
    release: tuple[int, ...]
    set_up: SetUp
    step_s: float

    def error(self, constants: Constants, given: "Run | None" = None) -> float:
        """A run that is given sets `efficiency`, which stretches all compute alike."""
        stretch = 1.0
        if given:
            stretch = given.set_up.scale_for(given.step_s) / given.set_up.scale(constants)
        return self.set_up.step_s(self.set_up.scale(constants) * stretch) / self.step_s - 1


def runs_of(path: Path) -> list[Run]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            Run(
                row["model"],
                row["system"],
                tuple(map(int, row["release"].split("."))),
                _set_up(json.dumps(training(row))),
                float(row["derived_step_s"]),
            )
            for row in csv.DictReader(file)
        ]


def newest(runs: Sequence[Run], of: Callable[[Run], Hashable]) -> list[Run]:
    """Among the runs that are alike, those of the newest release."""
    releases = {of(run): run.release for run in sorted(runs, key=lambda run: run.release)}
    return [run for run in runs if run.release == releases[of(run)]]


def fitting_runs(runs: Sequence[Run]) -> list[Run]:
    return newest(runs, lambda run: (run.model, run.system))


def fit(runs: Sequence[Run]) -> Constants:
    start = np.log(list(_UNFITTED.values()))

    def constants(logs: Any) -> Constants:
        return dict(zip(_UNFITTED, np.exp(logs).tolist(), strict=True))

    def misses(logs: Any) -> Any:
        errors = [run.error(constants(logs)) for run in runs]
        return np.append(np.log1p(errors), _PULL_TO_UNFITTED * (logs - start))

    return constants(least_squares(misses, start, loss="soft_l1", f_scale=_OUTLYING_ERROR).x)


def markdown_table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [" | ".join(map(str, row)) for row in (heading, ["---"] * len(heading), *rows)]
    return "".join(f"| {line} |\n" for line in lines)


def _cases(runs: Sequence[Run]) -> Iterator[tuple[str, list[tuple[Run, Run | None]]]]:
    """Runs to predict, each with the run that is given, if any."""
    for name, chosen in {
        "The newest release of each model and GPU": fitting_runs(runs),
        "The newest release of all": newest(runs, lambda run: None),
        "Every layout, in the last release that has it": newest(runs, lambda run: run.set_up),
        "Every run": runs,
    }.items():
        yield name, [(run, None) for run in chosen]
    pairs: list[tuple[Run, Run | None]] = [
        (run, given)
        for run, given in permutations(runs, 2)
        if (run.model, run.system, run.release) == (given.model, given.system, given.release)
    ]
    yield "Given another run of the same model, GPU and release", pairs


def _spread(errors: Sequence[float]) -> list[str]:
    sizes = (f"{size:.1%}" for size in np.percentile(np.abs(errors), [50, 90]))
    return [*sizes, f"{max(errors, key=abs):+.0%}"]


def errors_table(runs: Sequence[Run], holds_out: bool) -> str:
    """A model that is held out is predicted with constants that are fitted to the others alone."""
    constants = {
        model: fit([run for run in fitting_runs(runs) if run.model != model])
        if holds_out
        else _SHIPPED
        for model in {run.model for run in runs}
    }
    rows = [
        (name, len(cases), *_spread([run.error(constants[run.model], by) for run, by in cases]))
        for name, cases in _cases(runs)
        if cases
    ]
    return markdown_table(("Runs", "Count", "Median size", "90th percentile", "Worst"), rows)


def simulation_table(runs: Sequence[Run]) -> str:
    rows = []
    for run in runs:
        scenario = twin.load(run.set_up.scenario)
        with tempfile.TemporaryDirectory() as folder:
            summary = twin.run(scenario, out=Path(folder) / "run", local=True).summary
        times_s = run.set_up.step_s(1), estimate(scenario).step_s, summary["steps"]["mean_s"]
        rows.append((run.model, run.system, run.step_s, *(f"{each:.2f}" for each in times_s)))
    return markdown_table(("Model", "System", "Published", "Here", "twin check", "Hybrid"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the one with the table, or the one above it")
    parser.add_argument("--fit", action="store_true", help="print the constants that fit")
    parser.add_argument("--hold-out", action="store_true", help="fit without the model predicted")
    parser.add_argument("--simulate", type=int, metavar="N", help="also run every Nth fitted run")
    options = parser.parse_args()
    below = options.folder / "calibration"
    try:
        runs = runs_of(
            (below if below.is_dir() else options.folder) / "megatron_bridge_pretraining.csv"
        )
    except OSError as error:
        parser.error(str(error))
    if options.fit:
        fitted = fit(fitting_runs(runs))
        rows = [(name, f"{value:.3g}", _SHIPPED[name]) for name, value in fitted.items()]
        print(markdown_table(("Constant", "Fitted", "Shipped"), rows))
    print(errors_table(runs, options.hold_out))
    if options.simulate:
        print(simulation_table(fitting_runs(runs)[:: options.simulate]))


if __name__ == "__main__":
    main()
