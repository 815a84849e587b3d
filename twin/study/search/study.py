"""Runs a search, checks its front, and writes what it found."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from twin.engine.estimate import estimate
from twin.errors import OptionError
from twin.scenario import ScenarioError
from twin.scenario.fabric.prices import Prices
from twin.study.batch.folder import StudyFolder, fingerprint
from twin.study.batch.pages import Findings
from twin.study.batch.runner import MOST_RUNS, Hosting, Runner, studying
from twin.study.batch.runs import Run
from twin.study.compare.variants import Original
from twin.study.search import checking, scores
from twin.study.search.designs import (
    STEPS,
    Candidate,
    DesignFilter,
    Limits,
    has_script,
    require_script,
)
from twin.study.search.results import Check, Scored, findings_of
from twin.study.search.space import Space
from twin.telemetry.wording import counted, format_seconds

DESIGNS = 200
_MOST_AT_ONCE = 20
_LONG_S = 3600


class Searched(NamedTuple):
    scored: list[Scored]
    front: list[Scored]
    """The designs that no other beats, from the cheapest up."""
    findings: Findings
    folder: Path


def search(
    source: str,
    settings: Mapping[str, object],
    space: Space,
    designs: int,
    limits: Limits,
    prices: Prices,
    hosting: Hosting,
    check: bool = True,
) -> Searched:
    if not 1 <= designs <= MOST_RUNS:
        raise OptionError(f"--designs must be from 1 to {MOST_RUNS:,}, not {designs}")
    try:
        from twin.study.search.evolution import evolve
    except ModuleNotFoundError as error:
        raise OptionError(f"a search needs {error.name}: pip install 'mrc-twin[search]'") from None
    original = Original(source, settings)
    base, checker, scored = (
        original.scenario,
        DesignFilter(original, limits, prices),
        list[Scored](),
    )
    require_script(base)
    parts = [fingerprint(base, space, limits, prices)]
    with studying(hosting, "search", base.name, parts, min(designs, _MOST_AT_ONCE)) as runner:

        def score(candidates: list[Candidate]) -> list[tuple[float, ...] | None]:
            if not scored:
                _forewarn(runner, hosting, candidates[0], min(designs, space.size))
            times = scores.time(runner, [Run(c.scenario, str(c.design)) for c in candidates])
            scored.extend(map(Scored, candidates, times))
            return [each.objectives for each in scored[-len(candidates) :]]

        evolve(space, designs, base.seed, checker.admit, score)
        if not scored:
            raise OptionError(f"no design is valid. Refused: {'; '.join(checker.commonest(5))}")
        front = _front(scored)
        _write(runner.folder, original, checker, scored, front)
        if check and front:
            runner.note(f"Checking the {counted(len(front), 'point')} of the front with packets.")
            _check(runner, original, front)
        return _write(runner.folder, original, checker, scored, front)


def _forewarn(runner: Runner, hosting: Hosting, first: Candidate, designs: int) -> None:
    hosting.require_room(first.scenario)
    if (wall_s := designs * estimate(first.scenario).wall_s) > _LONG_S:
        runner.note(f"This takes about {format_seconds(wall_s)} of CPU time.")


def _front(scored: list[Scored]) -> list[Scored]:
    alive = [each for each in scored if each.objectives]
    places = scores.front_of([each.objectives or () for each in alive])
    front = sorted((alive[place] for place in places), key=lambda each: each.objectives or ())
    for number, each in enumerate(front, 1):
        each.point = f"{number:0{len(str(len(front)))}}"
    return front


def _check(runner: Runner, original: Original, front: list[Scored]) -> None:
    small, runs = [], []
    for each in front:
        try:
            packet = checking.scaled_down(original, each.candidate.design, each.candidate.scenario)
        except ScenarioError as refusal:
            failure = f"It cannot be scaled down: {str(refusal).splitlines()[0]}"
            each.check = Check(None, scores.Times(failure=failure), scores.Times())
            continue
        small.append((each, packet.fabric.gpus))
        for fidelity in ("packet", "hybrid"):
            label = f"point {each.point} at {packet.fabric.gpus} GPUs, {fidelity}"
            runs.append(Run(packet.model_copy(update={"fidelity": fidelity}), label))
    times = iter(scores.time(runner, runs))
    for each, gpus in small:
        each.check = Check(gpus, next(times), next(times))


def _write(
    folder: StudyFolder,
    original: Original,
    checker: DesignFilter,
    scored: list[Scored],
    front: list[Scored],
) -> Searched:
    name = original.scenario.name
    shutil.rmtree(folder.path / "front", ignore_errors=True)
    for each in front:
        renamed = each.candidate.scenario.model_copy(update={"name": f"{name}-{each.point}"})
        folder.save(f"front/{each.point}", renamed)
    folder.write_csv("front.csv", [each.row() for each in front])
    folder.write_csv("designs.csv", [each.row() for each in scored])
    folder.write_csv(
        "refused.csv", [{"design": d, "reason": r} for d, r in checker.refusals.items()]
    )
    findings = findings_of(name, scored, front, _notes(original, checker, scored, front))
    designs = (each.candidate.scenario for each in front)
    findings = folder.report(scored, findings, original.scenario, *designs).findings
    return Searched(scored, front, findings, folder.path)


def _notes(
    original: Original, checker: DesignFilter, scored: list[Scored], front: list[Scored]
) -> list[str]:
    script = "the scenario's faults, on their counterparts"
    if not has_script(original.scenario):
        script = (
            f"{STEPS} steps, in which a T1 reboots, an uplink dies and a NIC's port is down for "
            "one step"
        )
    notes = [f"Each design had one hybrid run, with {script}. Point N is the scenario front/N."]
    if failed := sum(not each.objectives and not each.times.has_crashed for each in scored):
        first = next(each.times.failure for each in scored if not each.objectives)
        notes.append(f"{counted(failed, 'design')} did not get through it. The first: {first}")
    if checker.refusals:
        refused = counted(len(checker.refusals), "design was", "designs were")
        notes.append(f"{refused} refused and not run: {'; '.join(checker.commonest(3))}.")
    if any(each.check for each in front):
        work = "the step" if checking.is_plain(original.scenario) else "a stand-in for the step"
        notes.append(
            f"The check ran {work} packet by packet, scaled down to at most {checking.GPUS} GPUs. "
            "In brackets is how far the hybrid engine is off on that small scenario."
        )
    return notes
