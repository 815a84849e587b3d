"""Whether a comparison's winners depend on an assumed constant."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from twin.scenario import Scenario
from twin.scenario.constants import ENDS, Need
from twin.study.assumptions.dependence import AssumptionCheck, Change, Untried
from twin.study.assumptions.moves import Movable, Move, Moves, Use, label_of
from twin.study.assumptions.needs import OF_FAULTS, has_lost_packets, needs_met
from twin.study.batch.runner import Runner
from twin.study.batch.runs import CrashedRun, Run
from twin.study.compare.measures import Pair, runs_of
from twin.study.compare.winners import FASTEST, Score, changes_between, score_of, winners_of

_REACH = 0.1
"""A lead in speed beyond which the constants of a healthy network are not tried."""


class Contender:
    """One variant, at the seed that is run again."""

    def __init__(self, movable: Movable, pair: Pair) -> None:
        self.movable, self.pair, self.score = movable, pair, score_of([pair])
        self.needs = needs_met(pair.scenario, [pair.run])
        self._has_losses = bool(pair.scenario.faults) or has_lost_packets(pair.run)

    def is_about_losses(self, use: Use) -> bool:
        return self._has_losses and use.constant.need in OF_FAULTS

    def takes(self, move: Move) -> bool:
        return self.movable.feels(move, self.needs, self.pair.run)

    def bound(self, of_losses: bool, is_better: bool) -> Score:
        """The furthest that such constants are taken to move its score."""
        score = self.score
        if not of_losses:
            return score._replace(step_s=score.step_s * (1 - _REACH if is_better else 1 + _REACH))
        if is_better:
            step_s = 0 if has_lost_packets(self.pair.healthy) else score.healthy_step_s
            return score._replace(deaths=0, step_s=min(step_s, score.step_s), lost_gpu_s=0)
        return score._replace(step_s=math.inf, lost_gpu_s=math.inf)


class WinnerCheck:
    def __init__(
        self, runner: Runner, variants: Mapping[str, tuple[Movable, Sequence[Pair]]]
    ) -> None:
        """Each variant has a pair for each seed. The first seed whose winners are those of the
        means is the one that is run again."""
        self._runner = runner
        by_seed = list(zip(*(pairs for _, pairs in variants.values()), strict=True))
        self._has_faults = any(pair.scenario.faults for pair in by_seed[0])
        means = {label: score_of(pairs) for label, (_, pairs) in variants.items()}
        self.winners = winners_of(means, self._has_faults)

        def differs(pairs: Sequence[Pair]) -> bool:
            scores = {label: score_of([p]) for label, p in zip(variants, pairs, strict=True)}
            return winners_of(scores, self._has_faults) != self.winners

        pairs = min(by_seed, key=differs)
        self._contenders = {
            label: Contender(movable, pair)
            for (label, (movable, _)), pair in zip(variants.items(), pairs, strict=True)
        }
        self._usual = {label: each.score for label, each in self._contenders.items()}
        self._check = AssumptionCheck(pairs[0].scenario.seed)
        self.crashed = defaultdict[str, list[CrashedRun]](list)

    def run(self) -> AssumptionCheck:
        before = self._runner.count
        self._check.search(list(self._corners()), self._judge)
        self._check.runs = self._runner.count - before
        return self._check

    def _groups(self) -> dict[tuple[str | None, bool], dict[Use, None]]:
        """The constants that may be tried: by transport, and by whether they are about losses."""
        jobs = [each.pair.scenario for each in self._contenders.values()]
        is_one_job = all(
            (each.workload, each.fabric.gpus_per_node)
            == (jobs[0].workload, jobs[0].fabric.gpus_per_node)
            for each in jobs
        )
        groups = defaultdict[tuple[str | None, bool], dict[Use, None]](dict)
        for each in self._contenders.values():
            for use in each.movable.defaults:
                why = Untried.DECIDED
                if each.movable.is_given(use):
                    why = Untried.GIVEN
                elif use.constant.need not in each.needs:
                    why = Untried.IDLE
                elif use.transport is None and is_one_job:
                    why = Untried.ALIKE
                elif use.constant.better is None:
                    why = Untried.UNDIRECTED
                else:
                    groups[use.transport, each.is_about_losses(use)][use] = None
                    why = why if each.is_about_losses(use) else Untried.HEALTHY
                self._check.pass_over(use, why)
        return groups

    def _corners(self) -> Iterator[Moves]:
        fastest = winners_of(self._usual, self._has_faults)[FASTEST]
        for (_, of_losses), group in self._groups().items():
            # The time to failure has corners of its own, at both ends: a patient QP outlives more
            # flaps, but is also slower to give a dead host away.
            patience = [use for use in group if use.constant.need is Need.SILENCE]
            for end in ENDS:
                if taken := self._taken(Move(use, end) for use in patience):
                    yield taken
            uses = [use for use in group if use not in patience]
            for is_better in (False, True):
                moves = self._taken(use.towards(is_better) for use in uses)
                # A healthy network's constants are only moved against a winner.
                is_against = fastest is not None and (fastest in self._users(moves)) != is_better
                if (of_losses or is_against) and self._at_stake(moves):
                    yield moves

    def _users(self, moves: Moves) -> list[str]:
        return [label for label, each in self._contenders.items() if any(map(each.takes, moves))]

    def _at_stake(self, moves: Moves) -> list[str]:
        """The variants that could change an answer, if the moves did all that they might.
        Constants that several share are not expected to break a tie."""
        users, winners = self._users(moves), winners_of(self._usual, self._has_faults)
        ties = [question for question in winners if len(users) > 1 and not winners[question]]

        def could(label: str) -> bool:
            (use, end), each = moves[0], self._contenders[label]
            of_losses, is_better = each.is_about_losses(use), end == use.constant.better
            if of_losses and not is_better and label in winners.values():
                return True  # A long enough stall may kill it.
            bound = each.bound(of_losses, is_better)
            changes = [c for c in self._changes({label: bound}) if c.question not in ties]
            return use.constant.need is Need.SILENCE or bool(changes)

        return list(filter(could, users))

    def _taken(self, moves: Iterable[Move]) -> Moves:
        return tuple(m for m in moves if any(c.takes(m) for c in self._contenders.values()))

    def _changes(self, scores: Mapping[str, Score]) -> list[Change]:
        return changes_between(self._usual, {**self._usual, **scores}, self._has_faults)

    def _judge(self, sets: Sequence[Moves]) -> list[list[Change]]:
        """Runs first the variants whose place is at stake. The others that use the constants move
        the same way, and so could only undo a change: they are run if there is one."""
        first = self._scores([(moves, self._at_stake(moves)) for moves in sets])
        rest = [
            (moves, [label for label in self._users(moves) if label not in scores])
            if self._changes(scores)
            else (moves, [])
            for moves, scores in zip(sets, first, strict=True)
        ]
        return [self._changes(a | b) for a, b in zip(first, self._scores(rest), strict=True)]

    def _scores(self, asked: Sequence[tuple[Moves, Sequence[str]]]) -> list[dict[str, Score]]:
        reruns = [
            (number, label, moves[0].use, *self._rerun(label, moves))
            for number, (moves, labels) in enumerate(asked)
            for label in labels
        ]
        outcomes = self._runner.run_pairs(runs for *_, runs in reruns)
        scores = [dict[str, Score]() for _ in asked]
        for (number, label, use, scenario, _), pair in zip(reruns, outcomes, strict=True):
            if isinstance(pair, CrashedRun):
                self.crashed[label].append(pair)
                continue
            each = self._contenders[label]
            score = score_of([Pair(scenario, pair.faulted, pair.healthy)])
            if not each.is_about_losses(use) and score.deaths == each.score.deaths:
                score = each.score._replace(step_s=score.step_s)  # The healthy run is the old one.
            scores[number][label] = score
        return scores

    def _rerun(self, label: str, moves: Sequence[Move]) -> tuple[Scenario, tuple[Run, Run]]:
        each = self._contenders[label]
        moves = list(filter(each.takes, moves))
        scenario, refused = each.movable.moved(moves)
        self._check.note_tried(moves, refused)
        scenario = scenario.model_copy(update={"seed": self._check.seed})
        healthy, faulted = runs_of(scenario, f"{label} with {label_of(moves)}")
        if not (each.is_about_losses(moves[0].use) and has_lost_packets(each.pair.healthy)):
            healthy, _ = runs_of(each.pair.scenario, label)
        return scenario, (healthy, faulted)
