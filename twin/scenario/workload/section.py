"""The `workload` and `other_jobs` sections: what each job does, where, and for how long."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, InstanceOf

from twin.errors import ScenarioError
from twin.scenario.fabric.section import Fabric
from twin.scenario.fabric.systems import SYSTEMS
from twin.scenario.model import as_mapping, gives, read_model
from twin.scenario.notation import FILE, NOT_EMPTY, integer, rate, shown, time
from twin.scenario.problems import Key, Problems, dotted
from twin.scenario.workload.library import LibraryKeys, Usage, library_of, resolve_library
from twin.scenario.workload.model_source import read_model_source, written_model_source
from twin.scenario.workload.ops import OPS, Op
from twin.scenario.workload.placement import PlacementKeys, check_placement
from twin.scenario.workload.rank_map import read_rank_map
from twin.scenario.workload.step import (
    FindFile,
    check_against_library,
    check_dispatch,
    read_step,
    sends,
    usage_of,
    wait_ps,
)
from twin.scenario.workload.trace import WorkloadTrace, read_trace
from twin.scenario.workload.trace_sizes import TraceSizes, read_trace_sizes
from twin.scenario.workload.training import Training
from twin.scenario.workload.training_checks import (
    check_precision,
    default_efficiency,
    refuse_unused,
    resolve_training,
)
from twin.units import MAX_TIME_PS, MINUTE, MS
from workloads.library import Library
from workloads.traces import Roofline
from workloads.training.architecture import Flops
from workloads.training.gpus import GPUS, Gpu
from workloads.training.presets import MODELS

SOURCES = ("step", "model", "trace")
MAIN_JOB_KEYS = ("steps", "duration", "timeout", "checkpoint_every", "restart_takes", "spare")
_MAIN: Key = ("workload",)


class Workload(LibraryKeys, PlacementKeys, Training):
    """What a job does in each step, where, and for how long. It needs one of `step`, `model` and
    `trace`. The keys from `parallel` to `bucket` need `model`, but a trace takes `gpu`, `precision`
    and `efficiency`."""

    model_config = ConfigDict(
        json_schema_extra={"not": gives("steps", "duration"), "oneOf": [*map(gives, SOURCES)]}
    )

    steps: Annotated[int | None, integer(1, 2**31 - 1)] = None
    """The number of steps. By default 1."""
    duration_ps: Annotated[int | None, time(1)] = None
    """In place of `steps`: the time to run for. The step under way then is finished."""
    timeout_ps: Annotated[int, time(1)] = 10 * MINUTE
    """The watchdog: the job fails as stalled if a rank is so long in one collective, however slowly
    that moves, or if nothing at all moves for so long. Compute may take longer."""
    checkpoint_every_ps: Annotated[int | None, time(1)] = None
    """How often the job saves its state. It goes with `restart_takes`."""
    restart_takes_ps: Annotated[int | None, time(MS)] = None
    """The time from a failure until the job runs again, from its last checkpoint."""
    spare: Literal["host", "part"] = "host"
    """What a restart replaces: the whole host of a dead GPU or NIC, or only what is dead. Parts
    never run out. It needs `restart_takes`."""
    step: Annotated[tuple[Annotated[Op, OPS], ...], NOT_EMPTY] = ()
    """The ops of one step. Each rank runs those that it takes part in, in order."""
    trace: Annotated[InstanceOf[WorkloadTrace] | None, FILE] = None
    """A PyTorch profiler trace or a folder of them, a Chakra trace (its prefix, its folder or one
    of its files), an AICB workload file, or a StragglerAnalysis table."""
    trace_rate_bps: Annotated[int | None, rate()] = None
    """The bus bandwidth where the trace was captured, which sizes the calls that have only a time.
    By default each gets what the file's fabric moves in that time."""
    trace_sizes: Annotated[InstanceOf[TraceSizes] | None, FILE] = None
    """In place of that: a run folder's `trace.sizes`, which has the bytes that its calls got."""

    def named_gpu(self, fabric: Fabric) -> Gpu | None:
        return GPUS[self.gpu] if fabric.system or "gpu" not in self.unused() else None

    def library_on(self, fabric: Fabric) -> Library:
        return library_of(self, self.named_gpu(fabric), fabric)

    def usage(self, fabric: Fabric) -> Usage:
        """A trace may call for any collective."""
        nodes = len(np.unique(self.gpus(fabric) // fabric.gpus_per_node))
        usage = Usage({"all_reduce", "all_to_all"}, nodes, self.named_gpu(fabric))
        if self.parallel:
            reduces = max(self.parallel.tp, self.parallel.cp, self.parallel.dp) > 1
            calls = {*["all_reduce"] * reduces, *["all_to_all"] * (self.parallel.ep > 1)}
            return usage._replace(calls=calls)
        return usage if self.trace else usage_of(self.step, usage)

    def unused(self) -> set[str]:
        is_main = self.steps is not None or self.duration_ps is not None
        is_used = {"timeout_ps": is_main, "spare": self.restart_takes_ps}
        is_used["trace_rate_bps"] = bool(self.trace and self.trace.unsized)
        return super().unused() | {name for name, used in is_used.items() if not used}

    def unused_because(self) -> dict[str, str]:
        reasons = super().unused_because()
        if self.trace:
            for name in ("gpu", "precision", "efficiency"):
                reasons[name] = "has no effect, since the trace gives the time of all its compute"
                # A GPU that is named also gives the fabric its nodes.
                if self.trace.is_derived or (name == "gpu" and self.given(name)):
                    del reasons[name]
        return reasons


def read_workload(
    value: object, fabric: Fabric | None, find_file: FindFile, problems: Problems
) -> Workload | None:
    """Reads a workload. If `fabric` is None, being at fault, the checks that need it are
    skipped."""
    entries = as_mapping(value, _MAIN, problems)
    if entries is None:
        return None
    workload = _read_job(entries, _MAIN, fabric, find_file, problems)
    if "steps" in entries and "duration" in entries:
        problems.add((*_MAIN, "duration"), "give either steps or duration, not both")
    pair = ("checkpoint_every", "restart_takes")
    for given, needed in (pair, pair[::-1]):
        if given in entries and needed not in entries:
            problems.add((*_MAIN, given), f"needs {needed} too; with both, a failed job restarts")
    if "spare" in entries and "restart_takes" not in entries:
        problems.add((*_MAIN, "spare"), "needs restart_takes: only a restart brings in spares")
    if workload is None or fabric is None or problems.under(*_MAIN):
        return None
    workload = workload.with_defaults(steps=1 if workload.duration_ps is None else None)
    _check_length(workload, fabric, problems)
    return workload


def with_library(
    job: Workload, fabric: Fabric, key: Key, problems: Problems, measured: Collection[str]
) -> Workload:
    """Resolves a job's library, which needs the fabric's NVLink to be settled."""
    job = resolve_library(job, job.usage(fabric), fabric, key, problems, measured)
    if not problems.under(*key):
        check_against_library(job.step, job, (*key, "step"), problems)
        check_dispatch(job.dispatch, job, key, problems)
    return job


def read_other_jobs(
    value: object,
    main: Workload | None,
    fabric: Fabric | None,
    find_file: FindFile,
    problems: Problems,
) -> dict[str, Workload]:
    jobs = {}
    for name, item in (as_mapping(value, ("other_jobs",), problems) or {}).items():
        key = ("other_jobs", name)
        if (entries := as_mapping(item, key, problems)) is None:
            continue
        for unused in filter(entries.__contains__, MAIN_JOB_KEYS):
            problems.add(
                (*key, unused), "is only for workload; other jobs run for as long as that does"
            )
        job = _read_job(entries, key, fabric, find_file, problems)
        if job and fabric and _is_idle(job, fabric):
            problems.add((*key, "step"), "takes no time; add compute or traffic")
        elif job:
            jobs[name] = job
    if jobs and main and fabric:
        others = {("other_jobs", name): job for name, job in jobs.items()}
        _check_apart([(_MAIN, main), *others.items()], fabric, problems)
    return jobs


def _read_job(
    entries: dict[str, Any],
    key: Key,
    fabric: Fabric | None,
    find_file: FindFile,
    problems: Problems,
) -> Workload | None:
    job = read_model(Workload, entries, key, problems)
    if job is None:
        return None
    job = job.with_defaults(**_read_files(entries, key, fabric, find_file, problems))
    gpus = None
    if fabric and fabric.system and not job.given("gpu"):
        job = job.model_copy(update={"gpu": SYSTEMS[fabric.system].gpu})
        job.model_fields_set.remove("gpu")  # Only a key that was written can be refused as unused.
    if fabric:
        check_placement(job, key, fabric, problems)
        if not any(problems.under(*key, name) for name in PlacementKeys.model_fields):
            gpus = len(job.gpus(fabric))
    _check_source(entries, job, key, problems)
    if "step" in entries:
        step = read_step(entries["step"], (*key, "step"), gpus, find_file, problems)
        job = job.with_defaults(step=step)
    elif "trace" in entries:
        job = _with_trace(job, entries["trace"], gpus, key, find_file, problems)
    elif job.model and fabric and gpus:
        per_node = job.used_per_node(fabric)
        job = resolve_training(job, entries.get("parallel"), gpus, per_node, key, problems)
    if gpus and not problems.under(*key):
        job = _with_given_sizes(job, entries, key, find_file, problems)
    return None if gpus is None or problems.under(*key) else job


def _with_given_sizes(
    job: Workload, entries: dict[str, Any], key: Key, find_file: FindFile, problems: Problems
) -> Workload:
    """The sizes are in a file, or else a study has passed on those of its scenario."""
    sizes, here = entries.get("trace_sizes"), (*key, "trace_sizes")
    if not (job.trace and job.trace.unsized):
        for name in filter(entries.__contains__, ("trace_rate", "trace_sizes")):
            problems.add((*key, name), "needs a trace with calls that have no size")
    elif sizes is not None and job.trace_rate_bps:
        problems.add(here, "cannot go with trace_rate; give one of the two")
    elif isinstance(sizes, TraceSizes):
        return job.with_defaults(trace_sizes=sizes)
    elif isinstance(sizes, str) and sizes:
        try:
            return job.with_defaults(
                trace_sizes=read_trace_sizes(find_file(here, sizes), job.trace)
            )
        except ScenarioError as refusal:
            problems.add(here, str(refusal))
    elif sizes is not None:
        problems.add(here, f"must name a file, not {shown(sizes)}")
    return job


def _with_trace(
    job: Workload, name: object, gpus: int | None, key: Key, find_file: FindFile, problems: Problems
) -> Workload:
    check_precision(job, key, problems)
    if problems.under(*key, "precision"):
        return job
    # A trace does not say what its operations are. They are taken for a dense model's.
    gpu = GPUS[job.gpu]
    efficiency = job.efficiency or default_efficiency(job.gpu, MODELS["llama3-70b"], job.sequence)
    op_s = gpu.seconds(Flops(1, 0), job.precision, efficiency)
    roofline = Roofline(1 / op_s, gpu.memory_gb_per_s * 1e9)
    trace = read_trace(name, (*key, "trace"), gpus, roofline, find_file, problems)
    job = job.with_defaults(trace=trace)
    if trace and not job.model:
        refuse_unused(job, key, problems)
    return job.with_defaults(efficiency=efficiency) if trace and trace.is_derived else job


def _check_source(entries: dict[str, Any], job: Workload, key: Key, problems: Problems) -> None:
    sources = [name for name in SOURCES if name in entries]
    if len(sources) > 1:
        problems.add((*key, sources[1]), f"cannot go with {sources[0]}; give one of the two")
    if "model" not in sources and (sources or not problems.under(*key)):
        if sources != ["trace"]:  # What a trace uses turns on what it holds.
            refuse_unused(job, key, problems)
        if "parallel" in entries:
            problems.add((*key, "parallel"), "needs `model`")
    if sources in ([], ["step"]) and not entries.get("step") and not problems.under(*key):
        problems.add(
            (*key, "step"),
            "needs at least one op, such as {op: all_reduce, size: 8MB}; or give model or trace",
        )


def _read_files(
    entries: dict[str, Any],
    key: Key,
    fabric: Fabric | None,
    find_file: FindFile,
    problems: Problems,
) -> dict[str, object]:
    files: dict[str, object] = {}
    for kind, what in (("model", "a preset or a config.json"), ("rank_map", "a file")):
        if (name := entries.get(kind)) is None:
            continue
        try:
            if kind == "model" and isinstance(name, dict):
                files[kind] = written_model_source(name)
                continue
            if not isinstance(name, str) or not name:
                raise ScenarioError(f"must name {what}, not {shown(name)}")
            path = find_file((*key, kind), name)
            if kind == "model":
                files[kind] = read_model_source(name, path)
            elif fabric:
                files[kind] = read_rank_map(path, fabric.gpus)
        except ScenarioError as refusal:
            problems.add((*key, kind), str(refusal))
    return files


def _check_apart(jobs: list[tuple[Key, Workload]], fabric: Fabric, problems: Problems) -> None:
    owners = np.full(fabric.gpus, -1)
    for number, (key, job) in enumerate(jobs):
        gpus = job.gpus(fabric)
        if len(shared := gpus[owners[gpus] >= 0]):
            problems.add(
                (*key, "rank_map" if job.rank_map else "nodes"),
                f"GPU {shared[0]} also belongs to {dotted(jobs[owners[shared[0]]][0])}; "
                "give each job nodes of its own, since a job without `nodes` takes them all",
            )
        owners[gpus] = number


def _is_idle(job: Workload, fabric: Fabric) -> bool:
    gpus = len(job.gpus(fabric))
    return bool(job.step) and not any(wait_ps(op) or sends(op, gpus) for op in job.step)


def _least_step_ps(workload: Workload) -> int:
    if workload.model is None or workload.step_time_ps:
        return workload.step_time_ps or sum(map(wait_ps, workload.step))
    job, times = workload.job(), workload.compute_times()
    microbatch_ps = sum(times.forward_ps) + sum(times.backward_ps)
    return microbatch_ps * max(job.microbatches, job.pp) // job.pp


def _check_length(workload: Workload, fabric: Fabric, problems: Problems) -> None:
    if workload.duration_ps is not None and _is_idle(workload, fabric):
        problems.add(
            (*_MAIN, "duration"),
            "would never be reached, because the step takes no time; "
            "add compute or traffic, or give steps",
        )
    waits_ps = _least_step_ps(workload)
    if (workload.duration_ps or 0) + (workload.steps or 1) * waits_ps > MAX_TIME_PS:
        problems.add(
            (*_MAIN, "steps" if workload.steps else "duration"),
            "the run would last beyond 26 days, the longest time that can be simulated",
        )
