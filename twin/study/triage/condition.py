"""What is wrong with a part: the faults that last, and those that keep coming back.

An import leaves a flapping port as many outages, all repaired. They are taken to go on as they have
since the first of them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from twin.scenario import Fault, Scenario
from twin.scenario.fault_kinds import DownFault
from twin.study.batch.trials import spread
from twin.study.triage.part import Part
from twin.study.whatif.today import is_repaired, relocated, untimed
from twin.telemetry.wording import counted, format_percent, format_seconds
from twin.units import MINUTE, SECOND, seconds

_RANDOM_EPISODES = 64
_FEWEST_FLAPS = 2
_MOST_NAMED = 3


class Episode(NamedTuple):
    """Outages that begin together, such as those of an optic's ports."""

    faults: tuple[Fault, ...]
    """Their `at` counts from the episode's start."""
    next_ps: int
    """The time from its start to that of the next."""

    @property
    def length_ps(self) -> int:
        return max((fault.at_ps or 0) + (fault.for_ps or 0) for fault in self.faults)


class Recurrence(NamedTuple):
    """Episodes that repeat, from the first again after the last."""

    episodes: tuple[Episode, ...]
    source: str

    @property
    def cycle_ps(self) -> int:
        return sum(each.next_ps for each in self.episodes)

    @property
    def per_s(self) -> float:
        return len(self.episodes) / seconds(self.cycle_ps)

    @property
    def duty(self) -> float:
        """The share of the time in which an episode is under way."""
        return min(1.0, sum(each.length_ps for each in self.episodes) / self.cycle_ps)

    @property
    def faults(self) -> list[Fault]:
        """Each different fault once, as if it lasted."""
        found = (untimed(fault) for episode in self.episodes for fault in episode.faults)
        return list({(f.kind, f.target): f for f in sorted(found, key=_harm)}.values())

    def describe(self) -> str:
        length_s = seconds(sum(each.length_ps for each in self.episodes)) / len(self.episodes)
        times = f"for {format_seconds(length_s)} every {format_seconds(1 / self.per_s)}"
        return f"{_described(self.faults)} {times}, {self.source}"


class Condition(NamedTuple):
    lasting: tuple[Fault, ...]
    recurring: tuple[Recurrence, ...]

    @property
    def faults(self) -> list[Fault]:
        return [*self.lasting, *(fault for each in self.recurring for fault in each.faults)]

    def describe(self) -> list[str]:
        lasting = [_described(self.lasting)] if self.lasting else []
        return [*lasting, *(each.describe() for each in self.recurring)]


def _harm(fault: Fault) -> float:
    return -fault.value if fault.effect == "slow" else fault.value


def _described(faults: Sequence[Fault]) -> str:
    def words(fault: Fault) -> str:
        return f"{', '.join(fault.target)} {fault.verb.format(percent=format_percent(fault.value))}"

    more = [f"{len(faults) - _MOST_NAMED:,} more"] * (len(faults) > _MOST_NAMED)
    return "; ".join([*map(words, faults[:_MOST_NAMED]), *more])


def condition_of(part: Part) -> Condition:
    """The faults are at the places where their hosts sit today."""
    scenario, lasting, past = part.rest, list[Fault](), list[Fault]()
    periodic, recurring = defaultdict[int, list[Fault]](list), list[Recurrence]()
    for fault in filter(None, relocated(scenario, part.faults)):
        if fault.per_minute and fault.for_ps:
            recurring.append(_at_random(fault, scenario))
        elif fault.repeats > 1:
            periodic[fault.period_ps].append(_as_outage(fault))
        elif is_repaired(fault, scenario) and not _outlasts_log(fault, scenario):
            past += [_as_outage(fault)] * (fault.effect != "deny")  # A drain was someone's choice.
        else:
            lasting.append(_as_outage(fault))
    for fault in [each for each in lasting if _is_flap(each, past, part)]:
        lasting.remove(fault)
        lasted_ps = fault.for_ps or max(1, (scenario.workload.duration_ps or 0) - _start_ps(fault))
        past.append(fault.model_copy(update={"for_ps": lasted_ps}))
    for period_ps, faults in periodic.items():
        first_ps = min(map(_start_ps, faults))
        in_phase = (_at(fault, (_start_ps(fault) - first_ps) % period_ps) for fault in faults)
        recurring.append(Recurrence(_episodes([*in_phase], period_ps), "as the scenario says"))
    if past := [fault for fault in past if not _is_superseded(fault, lasting, part)]:
        recurring.append(_as_logged(past, scenario))
    return Condition(tuple(map(_in_force, lasting)), tuple(recurring))


def _start_ps(fault: Fault) -> int:
    return fault.at_ps or 0


def _end_ps(fault: Fault) -> int:
    return _start_ps(fault) + (fault.for_ps or 0)


def _at(fault: Fault, at_ps: int) -> Fault:
    return fault.model_copy(update={"at_ps": at_ps})


def _as_outage(fault: Fault) -> Fault:
    if fault.period_ps:
        return DownFault.model_construct(
            target=fault.target, at_ps=fault.at_ps, for_ps=fault.for_ps
        )
    plain = untimed(fault)  # Cutting an outage short must not leave its silence the longer.
    return plain.model_copy(
        update={"per_minute": None, "at_ps": fault.at_ps, "for_ps": fault.for_ps}
    )


def _in_force(fault: Fault) -> Fault:
    """A blackhole that began in the run has not been denied: that is what a drain would do."""
    is_unseen = fault.effect == "blackhole" and fault.at_ps is not None
    return _at(untimed(fault), 0) if is_unseen else untimed(fault)


def _last_report_ps(scenario: Scenario) -> float:
    """When the log ends, at the earliest. An import adds a margin to it, and rounds up."""
    if not (duration_ps := scenario.workload.duration_ps):
        return math.inf
    return duration_ps - (min(duration_ps // 20, MINUTE) + 2 * SECOND if scenario.start else 0)


def _outlasts_log(fault: Fault, scenario: Scenario) -> bool:
    """A link's return is reported, but the errors of one may end only because the samples do."""
    end_ps = scenario.workload.duration_ps or math.inf
    return _end_ps(fault) >= (end_ps if fault.effect == "down" else _last_report_ps(scenario))


def _is_flap(fault: Fault, past: Sequence[Fault], part: Part) -> bool:
    """Whether an open outage is only the flap in which the log ends."""
    before = [each for each in past if each.effect == "down" and _covers(fault, each, part)]
    if fault.effect != "down" or len(before) < _FEWEST_FLAPS:
        return False
    return _start_ps(fault) + max(each.for_ps or 0 for each in before) >= _last_report_ps(part.rest)


def _covers(fault: Fault, other: Fault, part: Part) -> bool:
    return set(part.selected(*other.target)) <= set(part.selected(*fault.target))


def _is_superseded(fault: Fault, lasting: Sequence[Fault], part: Part) -> bool:
    """Nothing more happens to what is down, and today's loss stands in for yesterday's."""
    alike = (each for each in lasting if each.effect in ("down", fault.effect))
    return any(_covers(each, fault, part) for each in alike)


def _episodes(faults: Sequence[Fault], cycle_ps: int) -> tuple[Episode, ...]:
    groups: list[list[Fault]] = []
    for fault in sorted(faults, key=_start_ps):
        if not groups or _start_ps(fault) >= _end_ps(groups[-1][0]):
            groups.append([])
        groups[-1].append(fault)
    starts_ps = [_start_ps(group[0]) for group in groups]
    spans_ps = pairwise([*starts_ps, starts_ps[0] + cycle_ps])
    return tuple(
        Episode(tuple(_at(each, _start_ps(each) - start_ps) for each in group), next_ps - start_ps)
        for group, (start_ps, next_ps) in zip(groups, spans_ps, strict=True)
    )


def _as_logged(faults: Sequence[Fault], scenario: Scenario) -> Recurrence:
    """The cycle runs to the end of the log, and for one mean gap past the last start at least."""
    first_ps, end_ps = min(map(_start_ps, faults)), max(map(_end_ps, faults))
    end_ps = max(end_ps, scenario.workload.duration_ps or 0)
    *earlier, _ = episodes = _episodes(faults, end_ps - first_ps)
    if not earlier:
        once = f"since it did so once in {format_seconds(seconds(end_ps))}"
        return Recurrence(_episodes(faults, end_ps), once)
    least_ps = sum(each.next_ps for each in earlier) * len(episodes) // len(earlier)
    cycle_ps = max(end_ps - first_ps, least_ps)
    times = f"{counted(len(episodes), 'time')} in {format_seconds(seconds(cycle_ps))}"
    return Recurrence(_episodes(faults, cycle_ps), f"on average, since it did so {times}")


def _at_random(fault: Fault, scenario: Scenario) -> Recurrence:
    """A Poisson process, as the quantiles of its gaps in a mixed order."""
    count, targets = _RANDOM_EPISODES, scenario.fault_script.context().targets(fault)
    gaps = [-math.log1p(-(rank + 0.5) / count) for rank in sorted(range(count), key=spread)]
    scale_ps = count * MINUTE / (fault.per_minute or 0) / sum(gaps)
    outage, stride = _at(_as_outage(fault), 0), max(1, targets.count // count)

    def hit(turn: int) -> Fault:
        parts = targets.nth(turn * stride % targets.count).parts
        names = tuple(scenario.own_names.of(part.selection.name) for part in parts)
        return outage if targets.count == 1 else outage.model_copy(update={"target": names})

    episodes = (Episode((hit(n),), max(1, round(gap * scale_ps))) for n, gap in enumerate(gaps))
    return Recurrence(tuple(episodes), "at random")
