"""Finds each case's culprits, by replaying its step with only some of the suspects."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from twin.engine.replay import Replay, Replayer
from twin.study.explain.cases import FAINT, Case, Losses
from twin.study.explain.shares import shares_of
from twin.study.explain.strikes import Culprit, changes_of

Suspects = frozenset[Culprit]

_LEAST_REPRODUCED = 0.25
"""Of a step's excess. A replay that shows less has missed the cause."""
_LEAST_SHARE = 0.01


class _OutOfReplaysError(Exception):
    pass


class Court:
    def __init__(self, losses: Losses, replayer: Replayer, most_replays: int) -> None:
        self._losses, self._replayer, self._most_replays = losses, replayer, most_replays
        self.replays = 0
        self.untried: set[Case] = set()
        """For want of replays."""
        self._steady_ps: dict[Culprit, float] = {}
        """What each was found to add to a step that it lasted through."""
        self._killers: dict[Culprit, float] = {}

    def settle(self, cases: Sequence[Case], tick: Callable[[int], None]) -> None:
        """The costliest get the replays. The rest are judged by the overlap in time."""
        for case in sorted(cases, key=lambda case: -case.lost_ps):
            try:
                self._try(case)
            except _OutOfReplaysError:
                self.untried.add(case)
            tick(1)
        by_last_step: dict[int, Case] = {}
        for case in sorted(cases, key=lambda case: case.scene.start_ps):
            if not case.shares:
                case.shares = self._presume(case, by_last_step.get(case.scene.step - 1))
                case.basis = "overlap" if case.shares else None
            if len(case.rows):
                by_last_step[int(self._losses.steps.numbers[case.rows[-1]])] = case

    def _try(self, case: Case) -> None:
        replays: dict[Suspects, Replay] = {}

        def replay(suspects: Suspects) -> Replay:
            if suspects not in replays:
                replays[suspects] = self._replay(case, suspects)
            return replays[suspects]

        if case.suspects and case.failure:
            shares = shares_of(case.suspects, lambda some: replay(some).has_failed, 0)
            case.shares = _normalised(shares)
            self._killers |= case.shares
        elif case.suspects:
            self._try_slowdown(case, replay)
        case.basis = "replay" if case.shares else None

    def _try_slowdown(self, case: Case, replay: Callable[[Suspects], Replay]) -> None:
        if not (healthy := replay(frozenset())).steps:
            return
        healthy_ps = _took_ps(healthy)

        def delay_ps(suspects: Suspects) -> float:
            found = replay(suspects)
            return case.excess_ps if found.has_failed else _took_ps(found) - healthy_ps

        everyone = frozenset(case.suspects)
        if (whole_ps := delay_ps(everyone)) < _LEAST_REPRODUCED * case.excess_ps:
            return
        noise_ps = max(2 * self._losses.noise_ps, FAINT * healthy_ps, _LEAST_SHARE * whole_ps)
        case.shares = _normalised(shares_of(case.suspects, delay_ps, min(noise_ps, whole_ps / 4)))
        if len(case.rows) > 1:
            for culprit in case.suspects:
                self._steady_ps.setdefault(culprit, case.shares.get(culprit, 0) * case.excess_ps)
        case.op = _most_delayed(replay(everyone), healthy)
        with suppress(_OutOfReplaysError):
            if case.culprit and delay_ps(alone := frozenset([case.culprit])) > noise_ps:
                case.op = _most_delayed(replay(alone), healthy)

    def _replay(self, case: Case, suspects: Suspects) -> Replay:
        if self.replays >= self._most_replays:
            raise _OutOfReplaysError
        self.replays += 1
        step, start_ps, before_ps = case.scene
        strikes = [strike for strike in case.strikes if strike.culprit in suspects]
        old = {s for s in strikes if s.last_begin_ps <= before_ps < start_ps}
        settled = [change for strike in strikes if strike in old for change in strike.begins]
        changes = changes_of(strikes, start_ps, old)
        return self._replayer.run(range(step, step + 1), changes, settled)

    def _presume(self, case: Case, before: Case | None) -> dict[Culprit, float]:
        """The healthy run differs in nothing but the faults, so a lone suspect is guilty."""
        if case.failure:
            known = {each: self._killers[each] for each in case.suspects if each in self._killers}
            return _normalised(known) or dict.fromkeys(case.suspects[: len(case.suspects) == 1], 1)
        shares = {
            c: self._steady_ps[c] / case.excess_ps for c in case.suspects if c in self._steady_ps
        }
        shares = {culprit: share for culprit, share in shares.items() if share > 0}
        if (rest := 1 - sum(shares.values())) <= 0:
            return _normalised(shares)
        unknown = [each for each in case.suspects if each not in self._steady_ps]
        if case.just_ended and not (unknown and case in self.untried):
            # Recovery outlasts a fault, and a rank that was held up holds up the next step.
            unknown = list(dict.fromkeys(strike.culprit for strike in case.just_ended))
            if before and before.culprit in unknown:
                unknown = [before.culprit]
        if len(suspects := unknown or case.suspects) == 1:
            shares[suspects[0]] = shares.get(suspects[0], 0) + rest
        return shares


def _normalised(shares: dict[Culprit, float]) -> dict[Culprit, float]:
    return {culprit: share / sum(shares.values()) for culprit, share in shares.items()}


def _took_ps(replay: Replay) -> int:
    return replay.steps[0].end_ps - replay.steps[0].start_ps


def _most_delayed(slow: Replay, healthy: Replay) -> str | None:
    """A collective is timed from its last rank's start, so it is not blamed for a straggler."""
    if not slow.steps:
        return None
    delays_ps = Counter({"compute": slow.steps[0].compute_ps - healthy.steps[0].compute_ps})
    for sign, replay in ((1, slow), (-1, healthy)):
        for collective in replay.collectives:
            delays_ps[collective.name] += sign * collective.duration_ps
    return delays_ps.most_common(1)[0][0]
