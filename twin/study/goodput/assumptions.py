"""Whether a lead in goodput, at the largest size, depends on an assumed constant."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from twin.scenario.constants import ENDS, RATES, TABLE, Assumed, Need
from twin.scenario.notation import Reading
from twin.scenario.saving import entries_of
from twin.study.assumptions.dependence import AssumptionCheck, Change, Untried
from twin.study.assumptions.moves import Move, Moves, Use, label_of, value_at
from twin.study.assumptions.needs import OF_FAULTS, OF_THE_JOB, has_lost_packets, needs_met
from twin.study.batch.runner import Runner, all_finished
from twin.study.batch.runs import Run, RunPair
from twin.study.goodput.costs import FaultCost, FaultTrial
from twin.study.goodput.model import GoodputModel
from twin.study.goodput.rates import Rate, load_rates
from twin.study.goodput.results import LEAST_LEAD
from twin.telemetry.wording import format_points

_SLIGHT = LEAST_LEAD / 50
"""A change of goodput for which no kind of fault is run again."""
_GROWTH = 10
"""How many times its cost a lasting fault is taken to reach, at the constants' worse ends."""
_OF_RATES = [Use(each, None) for each in TABLE[RATES] if isinstance(each, Assumed)]


class Measured(NamedTuple):
    trial: FaultTrial
    pair: RunPair


class Rerun(NamedTuple):
    name: str
    moves: Sequence[Move]
    trial: FaultTrial
    runs: tuple[Run, Run]


class Contender:
    """One transport at the largest size, with the first seed's trial of each kind of fault."""

    def __init__(self, model: GoodputModel, by_seed: Mapping[str, Sequence[Measured]]) -> None:
        trials = {name: each[0] for name, each in by_seed.items()}
        self.model, self.trials = model, trials
        self.movable = next((m.trial.cluster for m in trials.values()), model.cluster).movable()
        self.runs = {name: each.trial.runs(name) for name, each in trials.items()}
        self.needs = {
            name: needs_met(self.runs[name][1].scenario, [each.pair.faulted]) & OF_FAULTS
            for name, each in trials.items()
        }
        for name in model.of_hosts:
            if not trials[name].trial.rate.lasts_ps:  # It kills the job, sooner or later.
                self.needs[name] &= {Need.SILENCE}
        self._slight = defaultdict[str, list[set[Move]]](list)

    def moves_for(self, name: str, moves: Moves) -> list[Move]:
        """Those of the moves that could change what one kind of fault takes from goodput."""
        trial, pair = self.trials[name]
        own = [move for move in moves if self.movable.feels(move, self.needs[name], pair.faulted)]
        if not own or any(known.issuperset(own) for known in self._slight[name]):
            return []
        cost, is_better = trial.cost(*pair), own[0].end == own[0].use.constant.better
        gain = self.model.shift({name: FaultCost(slowdown=cost.slowdown)}, {})
        if is_better and own[0].use.constant.need is not Need.SILENCE:
            return own if gain >= _SLIGHT else []
        # A QP that outlives a brief fault may not, with less patience.
        return own if (trial.is_brief() and not is_better) or _GROWTH * gain >= _SLIGHT else []

    def cost_of(self, rerun: Rerun, pair: RunPair) -> FaultCost:
        usual, cost = self.trials[rerun.name], rerun.trial.cost(*pair)
        if usual.trial.occurrences > rerun.trial.occurrences:
            # A fault that is now long comes once, which says little about the mean stall.
            cost = cost._replace(stall_s=usual.trial.cost(*usual.pair).stall_s)
        if abs(self.model.shift({rerun.name: cost}, {})) < _SLIGHT:
            self._slight[rerun.name].append(set(rerun.moves))
        return cost


class LeadCheck:
    def __init__(
        self,
        runner: Runner,
        contenders: Mapping[str, Contender],
        rates: Mapping[str, Rate],
        seed: int,
    ) -> None:
        """The first contender is held against the others."""
        self._runner, self._contenders, self._rates = runner, contenders, rates
        self._usual = {label: each.model.goodput.mean for label, each in contenders.items()}
        self._check = AssumptionCheck(seed)

    def run(self) -> AssumptionCheck:
        before = self._runner.count
        self._check.search([*self._corners(), *self._moves_of_rates()], self._judge)
        self._check.runs = self._runner.count - before
        return self._check

    def _corners(self) -> Iterator[Moves]:
        """The time to failure has corners of its own, at both ends: a patient QP outlives more
        flaps, but is also slower to give a dead host away."""
        groups = defaultdict[tuple[str | None, bool], dict[Use, None]](dict)
        for each in self._contenders.values():
            for use in each.movable.defaults:
                need, why = use.constant.need, Untried.DECIDED
                if each.movable.is_given(use):
                    why = Untried.GIVEN
                elif need not in OF_FAULTS:
                    why = Untried.ALIKE if need in OF_THE_JOB else Untried.HEALTHY
                elif not any(need in needs for needs in each.needs.values()):
                    why = Untried.IDLE
                elif use.constant.better is None:
                    why = Untried.UNDIRECTED
                else:
                    groups[use.transport, need is Need.SILENCE][use] = None
                self._check.pass_over(use, why)
        for (_, cuts_both_ways), uses in groups.items():
            for is_better in (False, True):
                moves = tuple(use.towards(is_better) for use in uses)
                taken = {
                    move
                    for label, each in self._contenders.items()
                    if cuts_both_ways or self._changes({label: float(is_better)})
                    for name in each.trials
                    for move in each.moves_for(name, moves)
                }
                if taken:
                    yield tuple(move for move in moves if move in taken)

    def _moves_of_rates(self) -> Iterator[Moves]:
        if self._rates == load_rates():
            yield from ((Move(use, end),) for use in _OF_RATES for end in ENDS)

    def _rates_after(self, moves: Moves) -> dict[str, Rate]:
        rates = {}
        for use, end in (move for move in moves if move.use in _OF_RATES):
            name = use.constant.section.removeprefix("rates.")
            rate = self._rates[name]
            entries = entries_of(rate) | {use.constant.name: value_at(rate, use.constant, end)}
            rates[name] = Rate.model_validate(entries, context=Reading(), by_alias=True)
            self._check.note_tried([Move(use, end)])
        return rates

    def _changes(self, goodputs: Mapping[str, float]) -> list[Change]:
        def leader(shares: Mapping[str, float], other: str) -> str | None:
            lead = shares[first] - shares[other]
            return None if abs(lead) < LEAST_LEAD else first if lead > 0 else other

        (first, *others), moved, changes = self._usual, {**self._usual, **goodputs}, []
        gpus = self._contenders[first].model.cluster.gpus
        for other in others:
            if (new := leader(moved, other)) != (old := leader(self._usual, other)):
                ahead, behind = (other, first) if (new or old) == other else (first, other)
                shares = " against ".join(format_points(moved[each]) for each in (ahead, behind))
                verb = "leads" if new else "no longer leads"
                words = f"{ahead} {verb} {behind} by a point on {gpus:,} GPUs ({shares})"
                changes.append(Change(f"leads:{first}:{other}", words, (first, other)))
        return changes

    def _reruns(self, each: Contender, moves: Moves, rates: Mapping[str, Rate]) -> Iterator[Rerun]:
        for name, (trial, pair) in each.trials.items():
            if own := each.moves_for(name, moves):
                _, refused = each.movable.moved(own)
                self._check.note_tried(own, refused)
                keys = each.movable.keys([move for move in own if move not in refused])
                healthy, faulted = trial.runs(name, keys, f" with {label_of(own)}")
                healthy = healthy if has_lost_packets(pair.healthy) else each.runs[name][0]
                yield Rerun(name, own, trial, (healthy, faulted))
            elif name in rates and rates[name].lasts_ps != trial.rate.lasts_ps:
                other = trial._replace(rate=rates[name])
                if trial.is_brief() or other.is_brief():  # Any other outlasts its run.
                    yield Rerun(name, (), other, other.runs(name, {}, f" with {moves[0]}"))

    def _judge(self, sets: Sequence[Moves]) -> list[list[Change]]:
        rates = list(map(self._rates_after, sets))
        reruns = [
            (number, label, rerun)
            for number, moves in enumerate(sets)
            for label, each in self._contenders.items()
            for rerun in self._reruns(each, moves, rates[number])
        ]
        pairs = all_finished(self._runner.run_pairs(rerun.runs for *_, rerun in reruns))
        costs = defaultdict[tuple[int, str], dict[str, FaultCost]](dict)
        for (number, label, rerun), pair in zip(reruns, pairs, strict=True):
            costs[number, label][rerun.name] = self._contenders[label].cost_of(rerun, pair)
        return [
            self._changes(
                {
                    label: self._usual[label] + each.model.shift(costs[number, label], moved)
                    for label, each in self._contenders.items()
                }
            )
            for number, moved in enumerate(rates)
        ]
