"""The program of a job that replays a trace, with sizes for the calls that have none."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from twin.scenario.fabric.section import Fabric
from twin.scenario.scenario import Scenario
from twin.scenario.workload.section import Workload
from twin.scenario.workload.trace_sizes import TraceSizes
from twin.scenario.workload.training_program import cluster_of
from workloads.program import Program
from workloads.traces import lay_out
from workloads.traces.sizing import sizes_at_rate, sizes_on_cluster, with_sizes


def program_of_trace(job: Workload, fabric: Fabric, seed: int) -> Program:
    assert job.trace
    if job.trace_rate_bps:
        sizes = sizes_at_rate(job.trace.unsized, job.trace_rate_bps)
    else:
        found = job.trace_sizes.sizes_bytes if job.trace_sizes else ()
        sizes = dict(zip(job.trace.unsized, found, strict=True))
    gpus = job.gpus_by_rank(fabric, seed)[: job.trace.ranks]
    return lay_out(with_sizes(job.trace.roles, sizes), gpus, job.library_on(fabric))


def _keyed_jobs(scenario: Scenario) -> dict[str, Workload]:
    others = {f"other_jobs.{name}": job for name, job in scenario.other_jobs.items()}
    return {"workload": scenario.workload} | others


def _resized(
    scenario: Scenario, sizes_of: Callable[[str, Workload], TraceSizes | None]
) -> Scenario:
    """A job for which `sizes_of` gives none stays as it is."""
    main, *others = (
        job.model_copy(update={"trace_sizes": sizes}) if (sizes := sizes_of(key, job)) else job
        for key, job in _keyed_jobs(scenario).items()
    )
    named = dict(zip(scenario.other_jobs, others, strict=True))
    return scenario.model_copy(update={"workload": main, "other_jobs": named})


def with_trace_sizes(scenario: Scenario) -> Scenario:
    """Gives the calls that still lack a size what this fabric moves in their time."""
    fabric = scenario.fabric

    def found(key: str, job: Workload) -> TraceSizes | None:
        if not (job.trace and job.trace.unsized) or job.trace_rate_bps or job.trace_sizes:
            return None
        times_ps, gpus = job.trace.unsized, job.gpus_by_rank(fabric, scenario.seed)
        cluster = cluster_of(fabric, scenario.transport.mtu_bytes)
        sizes = sizes_on_cluster(times_ps, gpus, job.library_on(fabric), cluster)
        return TraceSizes(tuple(times_ps.values()), tuple(sizes.values()))

    return _resized(scenario, found)


def newly_sized(scenario: Scenario) -> list[str]:
    """The keys of the sizes that were found on this fabric."""
    sizes = {f"{key}.trace_sizes": job.trace_sizes for key, job in _keyed_jobs(scenario).items()}
    return [key for key, each in sizes.items() if each and not each.kept_from]


def fixed_sizes(scenario: Scenario, origin: str = "the scenario's fabric") -> dict[str, TraceSizes]:
    """The keys that keep its sizes in a variant of it."""
    return {
        f"{key}.trace_sizes": replace(sizes, kept_from=sizes.kept_from or origin)
        for key, job in _keyed_jobs(scenario).items()
        if (sizes := job.trace_sizes)
    }


def keeping_sizes(scenario: Scenario, written: Scenario, keys: Collection[str]) -> Scenario:
    """The scenario, with the sizes that those keys have before any --set."""
    own = fixed_sizes(written, "the file's fabric, without --set")

    def kept(key: str, job: Workload) -> TraceSizes | None:
        sizes = own.get(name) if (name := f"{key}.trace_sizes") in keys else None
        is_other = sizes and job.trace and sizes.are_of(job.trace) and sizes != job.trace_sizes
        return sizes if is_other else None

    return _resized(scenario, kept)


def trace_warnings(scenario: Scenario) -> Iterator[str]:
    """What the replay of each profiler's trace has to assume."""
    for key, job in _keyed_jobs(scenario).items():
        if job.trace is None or (capture := job.trace.capture) is None:
            continue
        yield from (f"{key}.trace: {note}" for note in capture.notes)
        unsized = f"{key}.trace: {len(capture.unsized):,} of its calls have no size"
        if job.trace_sizes and job.trace_sizes.kept_from:
            yield f"{unsized}, and keep those of {job.trace_sizes.kept_from}"
        elif job.trace_sizes:
            yield (
                f"{unsized}, so this fabric is taken for that of the capture, and each gets what "
                "it moves in the captured time. Editing the fabric changes those sizes and not the "
                f"step: try another with --set, or name a run folder's file in {key}.trace_sizes"
            )
        if scenario.fabric.gpus_per_node == 1 < job.trace.ranks and not job.given("gpu"):
            yield (
                f"{key}.trace: it names no GPU that the twin knows, so nothing takes NVLink; "
                "if the ranks share nodes, give fabric.gpus_per_node"
            )
