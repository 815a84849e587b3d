"""Replays captured steps against their own time: `python -m benchmarks.traces TRACE...`.

docs/traces.md has the results. A trace does not say what its network was, so each runs on the
default fabric, with the GPU that it names. The last column is the error with a network that takes
no time, which shows how much of the step the twin has had to supply.
"""

import argparse
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import twin
from twin.scenario import Scenario, load
from twin.scenario.workload.training_program import cluster_of
from twin.units import MS, SECOND
from workloads.timing import CriticalPath
from workloads.traces import lay_out

_ROOMY_GPUS, _LEAST_GPUS = 4096, 8


def _scenario(trace: Path, settings: dict[str, object]) -> Scenario:
    def on(gpus: int) -> Scenario:
        sections = {"fabric": {"gpus": gpus}, "workload": {"trace": str(trace)}}
        # The settings describe the cluster of the capture.
        return load({"fidelity": "hybrid", **sections}, {"workload.trace_sizes": None} | settings)

    read = on(_ROOMY_GPUS).workload.trace
    assert read
    return on(max(read.ranks, _LEAST_GPUS))


def _replayed_ps(scenario: Scenario) -> float:
    with tempfile.TemporaryDirectory() as folder:
        result = twin.run(scenario, out=Path(folder) / "run", local=True)
    return float(result.summary["steps"]["mean_s"]) * SECOND


def _without_network_ps(scenario: Scenario) -> float:
    job, fabric = scenario.workload, scenario.fabric
    assert job.trace
    roles = [
        replace(role, tasks=[(op if isinstance(op, int) else 0, after) for op, after in role.tasks])
        for role in job.trace.roles
    ]
    program = lay_out(roles, job.gpus(fabric), job.library_on(fabric))
    cluster = cluster_of(fabric, scenario.transport.mtu_bytes)
    return CriticalPath(program, cluster).step_s() * SECOND


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args(arguments)
    print("| Trace | Ranks | Traced | Sizes | Captured | Replayed | Error | Without calls |")
    print("|---|---|---|---|---|---|---|---|")
    for path in options.traces:
        scenario = _scenario(path, dict(each.split("=", 1) for each in options.set))
        trace = scenario.workload.trace
        if trace is None or (capture := trace.capture) is None:
            parser.error(f"{path} does not say how long its step took")
        own_ps, replayed_ps = capture.step_ps, _replayed_ps(scenario)
        print(
            f"| {path.name} | {trace.ranks} | {capture.traced_ranks} "
            f"| {'no' if capture.unsized else 'yes'} | {own_ps / MS:,.1f} ms "
            f"| {replayed_ps / MS:,.1f} ms | {replayed_ps / own_ps - 1:+.1%} "
            f"| {_without_network_ps(scenario) / own_ps - 1:+.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
