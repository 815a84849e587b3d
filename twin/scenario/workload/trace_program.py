"""The program of a job that replays a trace, with sizes for the calls that have none."""

from collections.abc import Iterator

from twin.scenario.fabric.section import Fabric
from twin.scenario.notation import rate
from twin.scenario.scenario import Scenario
from twin.scenario.workload.section import Workload
from twin.scenario.workload.training_program import cluster_of
from twin.units import SECOND
from workloads.program import Program
from workloads.traces import lay_out
from workloads.traces.sizing import Traffic, bus_share, sizes_at_rate, sizes_on_cluster, with_sizes

_LEAST_BPS, _MOST_BPS = 10**6, 10**13


def program_of_trace(job: Workload, fabric: Fabric, mtu_bytes: int, seed: int) -> Program:
    assert job.trace
    roles = with_sizes(job.trace.roles, _sizes(job, fabric, mtu_bytes, seed))
    gpus = job.gpus_by_rank(fabric, seed)[: job.trace.ranks]
    return lay_out(roles, gpus, job.library_on(fabric))


def _sizes(job: Workload, fabric: Fabric, mtu_bytes: int, seed: int) -> dict[Traffic, int]:
    assert job.trace
    if not job.trace.unsized:
        return {}
    if job.trace_rate_bps:
        return sizes_at_rate(job.trace.unsized, job.trace_rate_bps)
    gpus, cluster = job.gpus_by_rank(fabric, seed), cluster_of(fabric, mtu_bytes)
    return sizes_on_cluster(job.trace.unsized, gpus, job.library_on(fabric), cluster)


def _implied_rates(scenario: Scenario) -> Iterator[tuple[str, Workload, str | None]]:
    """Each traced job with its key and, if this fabric sizes its calls, the `trace_rate` that
    gives them as many bytes in all."""
    keys = ["workload", *(f"other_jobs.{name}" for name in scenario.other_jobs)]
    for key, job in zip(keys, scenario.jobs, strict=True):
        if job.trace and job.trace.unsized and not job.trace_rate_bps:
            sizes = _sizes(job, scenario.fabric, scenario.transport.mtu_bytes, scenario.seed)
            bits = 8 * sum(size_bytes * bus_share(op) for op, size_bytes in sizes.items())
            rate_bps = bits * SECOND / max(1, sum(job.trace.unsized.values()))
            rate_bps = min(max(rate_bps, _LEAST_BPS), _MOST_BPS)
            yield key, job, str(rate().write(round(float(f"{rate_bps:.3g}"))))
        elif job.trace:
            yield key, job, None


def fixed_sizes(scenario: Scenario) -> dict[str, object]:
    """The keys that keep this fabric's sizes. Sized anew on each fabric, a call would take the
    same time on all, which would hide every difference between them."""
    return {f"{key}.trace_rate": each for key, _, each in _implied_rates(scenario) if each}


def trace_warnings(scenario: Scenario) -> Iterator[str]:
    """What the replay of each profiler's trace has to assume."""
    for key, job, implied in _implied_rates(scenario):
        assert job.trace
        if (capture := job.trace.capture) is None:
            continue
        yield from (f"{key}.trace: {note}" for note in capture.notes)
        if implied:
            yield (
                f"{key}.trace: {len(capture.unsized):,} of its calls have no size, so each gets "
                "what this fabric, when healthy, moves in the call's shortest captured time; "
                f"on any other fabric, keep those sizes with {key}.trace_rate: {implied}"
            )
        if scenario.fabric.gpus_per_node == 1 < job.trace.ranks and not job.given("gpu"):
            yield (
                f"{key}.trace: it names no GPU that the twin knows, so nothing takes NVLink; "
                "if the ranks share nodes, give fabric.gpus_per_node"
            )
