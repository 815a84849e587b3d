"""Files as the real tools print them, with figures that the tests choose."""

from pathlib import Path

from ruamel.yaml import YAML

import twin
from twin.runs.versions import run_in_memory


def nccl_tests(times_us, ranks, op="all_reduce", hosts=None, header=True):
    hosts = hosts or ["node0"]
    lines = [f"# Collective test starting: {op.replace('all_to_all', 'alltoall')}_perf"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid {900 + rank:6} on {hosts[rank * len(hosts) // ranks]:>10} "
        f"device {rank % 8:2} [0000:1b:00] NVIDIA H100 80GB HBM3"
        for rank in range(ranks)
    ]
    lines = [*lines, "#     out-of-place     in-place"] * header
    parts, phases = (1, 2) if op == "all_reduce" else (ranks, 1)
    reduction = "sum" if "reduce" in op else "none"
    for size, time_us in times_us.items():
        algbw = size / time_us / 1e3
        figures = f"{time_us:7.2f}  {algbw:6.2f}  {algbw * phases * (ranks - 1) / ranks:6.2f}"
        head = f"{size:12}  {size // 4 // parts:12}     float  {reduction:>6}      -1"
        lines.append(f"{head}  {figures}      0  {figures}  {'N/A' if op == 'all_to_all' else 0}")
    return "\n".join([*lines, "# Out of bounds values : 0 OK", ""])


def steps_s(scenario, **keys):
    steps = run_in_memory(twin.load(scenario, keys), lambda _: None).steps
    return (steps[:, 2] - steps[:, 1]) / 1e12


def simulated_us(scenario, op, sizes, keys):
    """What nccl-tests would measure on the scenario's cluster, with those keys."""
    jobs = {n: {"workload.steps": 5, "workload.step": [{"op": op, "size": f"{n}B"}]} for n in sizes}
    return {size: 1e6 * steps_s(scenario, **keys, **job)[1:].mean() for size, job in jobs.items()}


def written(name, content):
    if isinstance(content, str):
        Path(name).write_text(content, encoding="utf-8")
    else:
        YAML().dump(content, Path(name))
    return name
