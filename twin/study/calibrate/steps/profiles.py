"""What profiler traces say together: their steps, the overlap, and any slow rank."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median_low

import numpy as np

from twin.scenario import Workload
from twin.study.calibrate.evidence import Profile, StepLog
from twin.study.calibrate.results import Finding, FittedKey, Outcome, listed
from twin.telemetry.wording import format_seconds

_SLOW_RANK = 1.1
_LEAST_SHARE = 0.01
"""Calls that take less of the step than this say nothing of the overlap."""


def steps_of(profiles: Sequence[Profile], outcome: Outcome) -> list[StepLog]:
    """A step takes what it does on the ranks on average, since they keep pace with each other."""
    by_number = defaultdict(list)
    for step in (step for profile in profiles for step in profile.steps):
        if step.number is not None:
            by_number[step.number].append(step.duration_s)
    sources, numbers = listed(each.source for each in profiles), sorted(by_number)
    if not numbers:
        outcome.notes += [f"{sources}: no ProfilerStep is marked, so no step time."] * bool(
            profiles
        )
        return []
    durations_s = np.array([fmean(by_number[number]) for number in numbers])
    gpus = max(each.gpus or 0 for each in profiles)
    return [StepLog(sources, np.array(numbers, float), durations_s, gpus=gpus or None)]


def check_calls(profiles: Sequence[Profile], job: Workload, outcome: Outcome) -> None:
    """Only experts and context parallelism give a model all-to-alls."""
    if not job.parallel or job.parallel.ep * job.parallel.cp > 1:
        return
    steps = [step for profile in profiles for step in profile.steps]
    calls = (call for step in steps for call in step.calls.items())
    exchanges_s = sum(times.total_s for (op, _), times in calls if op == "all_to_all")
    if exchanges_s > _LEAST_SHARE * (all_s := sum(step.duration_s for step in steps)):
        text = (
            f"{listed(each.source for each in profiles)}: all-to-alls ran for "
            f"{exchanges_s / all_s:.0%} of the time, and the scenario's job has none. That "
            "suggests another model or layout. The traces were left out."
        )
        outcome.findings.append(Finding("another job", text))


def check_ranks(profiles: Sequence[Profile], job: Workload, outcome: Outcome) -> None:
    """Without a pipeline or experts, all ranks of a model have the same work."""
    if len(profiles) < 2 or not job.parallel or job.parallel.pp * job.parallel.ep > 1:
        return
    computes_s = [fmean(step.compute_s for step in each.steps) for each in profiles]
    usual_s = median_low(computes_s)
    for profile, compute_s in zip(profiles, computes_s, strict=True):
        if compute_s > _SLOW_RANK * usual_s:
            text = (
                f"{profile.source}: rank {profile.rank} computes for {format_seconds(compute_s)} a "
                f"step, and others for {format_seconds(usual_s)}. That suggests a slow GPU. The "
                "traces were left out."
            )
            outcome.findings.append(Finding("slow GPU", text))


def fit_overlap(profiles: Sequence[Profile], job: Workload, outcome: Outcome) -> None:
    """The share of NCCL's time that lies under compute, but for sends and reduced gradients."""
    if not profiles or not job.parallel or "overlap" in job.unused():
        return
    sizes = job.parallel
    within = {sizes.tp, sizes.cp} - {1, sizes.dp * sizes.cp}
    steps = [step for profile in profiles for step in profile.steps]
    times = [
        times
        for step in steps
        for (op, ranks), times in step.calls.items()
        if op in ("all_gather", "all_to_all")
        or (op in ("all_reduce", "reduce_scatter") and ranks in within)
    ]
    total_s, hidden_s = sum(each.total_s for each in times), sum(each.hidden_s for each in times)
    sources = listed(each.source for each in profiles)
    if total_s <= _LEAST_SHARE * sum(step.duration_s for step in steps):
        outcome.notes.append(f"{sources}: too few calls that may overlap, so it was not fitted.")
        return
    why = f"{sources}: {format_seconds(hidden_s)} of {format_seconds(total_s)} ran under compute"
    outcome.keys["workload.overlap"] = FittedKey(f"{min(hidden_s / total_s, 1):.0%}", why)
