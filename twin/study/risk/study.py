"""Finds what is fatal from the topology, and prices the rest by one failure of each group."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from twin.engine.estimate import estimate
from twin.errors import OptionError
from twin.runs.options import blaming
from twin.scenario import Scenario
from twin.scenario.calibration_status import status_of
from twin.scenario.notation import Reading, time
from twin.study.batch.folder import fingerprint
from twin.study.batch.runner import MOST_RUNS, Hosting, Runner, seeded, studying
from twin.study.batch.trials import Trial, note_if_long
from twin.study.goodput.rates import load_rates
from twin.study.risk import lists
from twin.study.risk.answer import Costly, Fatal, Repair, Risk, some
from twin.study.risk.causes import MOST_REPAIRS, blockers_of, causes_of
from twin.study.risk.costs import FailureTester
from twin.study.risk.fatal import Exposure
from twin.study.risk.flaps import dispensable, is_fatal
from twin.study.risk.groups import Candidates, Grouping
from twin.study.risk.lists import Frequencies
from twin.study.whatif.today import Today, today
from twin.telemetry.wording import counted
from twin.units import MAX_TIME_PS

_MOST_LISTED = 256
_FEWEST_GROUPS, _MOST_GROUPS, _LONG_S = 8, 64, 300
"""By default, groups are simulated for about so long. The estimate is the same on every machine."""
_SAMPLED = (
    "An all-to-all has too many pairs to follow. All were followed for the ranks that have lost "
    "most, and a sample for the others."
)
_REHASHED = (
    "A link drops every packet and routing does not avoid it. Any failure may hash a QP onto it, "
    "so more may be fatal than is listed. Drain that link."
)


def risk(
    scenario: Scenario,
    hosting: Hosting,
    repair_in: str = "1h",
    groups: int | None = None,
    seeds: int = 2,
    rates: Path | str | None = None,
) -> Risk:
    """Simulates at most `groups` groups, or by default as many as a few minutes allow.

    `rates` is a file of failure rates, as `twin goodput` takes it.
    """
    with blaming("--repair-in"):
        repair_in_ps = int(time(1, MAX_TIME_PS // 2).read(repair_in, Reading()))
    seeded(scenario, seeds, least=2)
    if groups is not None and not 0 <= groups <= MOST_RUNS // seeds:
        raise OptionError(f"--groups must be from 0 to {MOST_RUNS // seeds:,}, not {groups}")
    state, flap_notes = _during_flaps(today(scenario))
    trial, failure_rates = Trial(state.scenario, repair_in_ps), load_rates(rates)
    frequencies = Frequencies(scenario, failure_rates)
    hosting.require_room(trial.scenario)
    wall_s = seeds * estimate(trial.scenario).wall_s
    if groups is None:
        groups = min(max(_FEWEST_GROUPS, int(_LONG_S / wall_s)), _MOST_GROUPS)
    parts, width = [fingerprint(trial.scenario)], max(1, groups) * seeds
    question = (fingerprint(scenario), repair_in_ps, failure_rates)
    with studying(hosting, "risk", scenario.name, parts, width, question) as runner:
        assessment = _Assessment(Exposure(state.scenario), frequencies)
        gpus = len(scenario.workload.gpus(scenario.fabric))
        if groups and not assessment.failure:
            _note_if_long(runner, trial, (1 + min(groups, len(assessment.costly))) * seeds)
            assessment.simulate(FailureTester(runner, trial, seeds, gpus), groups)
        answer = Risk(
            fatal=lists.worst_first(assessment.fatal),
            costly=sorted(assessment.costly, key=_dearest_first),
            repairs=assessment.repairs(),
            failure=assessment.failure,
            harmless=assessment.harmless,
            repair_in_ps=repair_in_ps,
            gpus=gpus,
            seeds=seeds,
            steps=trial.steps,
            caveats=[*flap_notes, *assessment.caveats],
            today=state,
            calibration=status_of(scenario),
            folder=runner.folder.path,
        )
        if (close := len(answer.dearest)) > 1:
            answer.caveats.append(
                f"The intervals of {close} groups overlap, so their order by cost may be chance. "
                "More --seeds narrow them."
            )
        runner.folder.write_json("risk.json", answer.facts())
    return answer


def _during_flaps(state: Today) -> tuple[Today, list[str]]:
    """A next failure lasts until a flap comes, so what flaps for too long counts as down."""
    scenario = state.scenario
    down = dispensable(scenario, [each for each in state.flapping if is_fatal(each, scenario)])
    notes = []
    if down:
        notes.append(
            f"The flaps of {some([each.name for each in down])} outlast a QP's retries, so "
            "failures are judged as if during a flap."
        )
    if others := [each.name for each in state.flapping if each not in down]:
        notes.append(f"The flaps of {some(others)} are left out. `twin triage` prices them.")
    faults = (*scenario.faults, *(each.down for each in down))
    return state._replace(scenario=scenario.model_copy(update={"faults": faults})), notes


def _note_if_long(runner: Runner, trial: Trial, runs: int) -> None:
    if note_if_long(runner, trial, runs):
        runner.note("`--groups 0` makes no run, and lists only what is fatal.")


def _dearest_first(group: Costly) -> tuple[bool, bool, float]:
    lost = group.lost_gpu_hours
    return not group.failure, lost is None, -lost.mean if lost else 0.0


class _Assessment:
    """Starts with what the topology tells, to which `simulate` adds."""

    def __init__(self, exposure: Exposure, frequencies: Frequencies) -> None:
        self._exposure, self._frequencies = exposure, frequencies
        cuts = exposure.today(lists_new=True)
        exposure.finder.follow(exposure.damage.changes)
        self._candidates, self.harmless = Grouping(exposure).groups(cuts.is_fatal)
        self._causes = causes_of(exposure, cuts)
        self._blockers = blockers_of(exposure)
        self._spared_gpu_hours: Mapping[str, float] = {}
        self.fatal = lists.fatal_groups(exposure, cuts, self._causes, frequencies)
        self.costly = [*map(self._unpriced, self._candidates)] * (not exposure.fails_today)
        self.failure = self._why_it_fails() if exposure.fails_today else None
        self.caveats = [_SAMPLED] * (not exposure.traffic.is_whole)
        self.caveats += [_REHASHED] * (not cuts.is_exact)
        if untried := self._causes.untried:
            self.caveats.append(
                f"{MOST_REPAIRS} repairs were tried, and {untried:,} more were not."
            )

    def _unpriced(self, group: Candidates) -> Costly:
        parts, listed = self._exposure.parts, group.parts[:_MOST_LISTED].tolist()
        return Costly(
            element=group.element,
            targets=tuple(map(parts.name, listed)),
            count=len(group.parts),
            because_of=group.because_of,
            per_year=self._frequencies.per_year(group.element, len(group.parts)),
            is_assumed=parts.is_assumed(listed[0]),
        )

    def _why_it_fails(self) -> str:
        exposure = self._exposure
        if exposure.damage.dead_among(exposure.traffic.gpus):
            return f"It has GPUs on {some(self._blockers)}, and no spare has replaced them."
        first, rank = exposure.cut_off[0], exposure.scenario.own_names.rank
        ends = f"{rank(int(first['source']))} has no path to {rank(int(first['destination']))}"
        return f"With {some(self._blockers)} out, {ends}."

    def simulate(self, tester: FailureTester, most: int) -> None:
        if failure := tester.failure_today():
            self.failure, self.costly = failure, []
            return
        self._confirm(tester)
        found = tester.priced(self.costly[:most])
        priced = [group for group in found if isinstance(group, Costly)]
        self._spared_gpu_hours = _added_by_faults(self._candidates, self.costly, priced)
        if left := len(self.costly[most:]):
            groups = counted(left, "more group")
            self.caveats.append(f"{groups} went unpriced; --groups {most + left} prices them all.")
        self.fatal += [group for group in found if isinstance(group, Fatal)]
        self.costly = priced + self.costly[most:]
        if early := [group.targets[0] for group in priced if not group.is_settled]:
            self.caveats.append(
                f"The job was still losing packets at the end of the runs of {some(early)}, so "
                "those costs may be overstated."
            )

    def _confirm(self, tester: FailureTester) -> None:
        """Runs one failure of each kind that today's faults have made fatal."""
        firsts: dict[str, int] = {}
        for index, group in enumerate(self.fatal):
            if not group.when_healthy:
                firsts.setdefault(group.element, index)
        targets = [self.fatal[index].targets[0] for index in firsts.values()]
        deaths = tester.deaths(targets)
        for index, target, failure in zip(firsts.values(), targets, deaths, strict=True):
            self.fatal[index] = replace(self.fatal[index], failure=failure)
            if not failure:
                self.caveats.append(
                    f"{target} leaves a QP no path, yet the job outlived it in a run."
                )

    def repairs(self) -> list[Repair]:
        parts, blocking = self._exposure.parts, self._blockers
        others = lists.repairs_of(parts, self._causes, self._spared_gpu_hours, self._frequencies)
        first = [Repair(target, is_blocking=True) for target in blocking]
        return first + [repair for repair in others if repair.target not in blocking]


def _added_by_faults(
    candidates: Sequence[Candidates], unpriced: Sequence[Costly], priced: Sequence[Costly]
) -> dict[str, float]:
    """For each target, the most by which a group that it weakens surely costs more than the
    cheapest of the same kind and tier that it does not."""
    tiers = {group.targets[0]: own.tier for own, group in zip(candidates, unpriced, strict=True)}
    added: dict[str, float] = {}
    for group in priced:
        for other in priced:
            dear, cheap = group.lost_gpu_hours, other.lost_gpu_hours
            if not (dear and cheap) or (dear.low or 0) <= (cheap.high or 0):
                continue
            kinds = {(each.element, tiers[each.targets[0]]) for each in (group, other)}
            for target in group.because_of if len(kinds) == 1 else ():
                if target not in other.because_of:
                    added[target] = max(added.get(target, 0.0), dear.mean - cheap.mean)
    return added
