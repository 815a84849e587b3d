"""Whether the job depends on a part that flaps, which a run of a few steps would not meet."""

from collections.abc import Iterable, Sequence

from twin.scenario import Fault, Scenario
from twin.study.risk.fatal import Exposure
from twin.study.risk.retries import patience_ps
from twin.study.whatif.flapping import Flapping


def is_fatal(flapping: Flapping, today: Scenario) -> bool:
    """Whether a job that it cuts off dies, and does not only stand still."""
    return flapping.longest_ps > patience_ps(today)


class _Outages:
    """Today's cluster, on which any of some more faults can be put in force."""

    def __init__(self, today: Scenario, faults: Sequence[Fault]) -> None:
        self._first = sum(fault.at_ps is None for fault in today.faults)
        self._exposure = Exposure(today.model_copy(update={"faults": (*today.faults, *faults)}))

    def cut_off(self, numbers: Iterable[int]) -> bool:
        """Whether those of the faults leave a QP no path."""
        exposure, chosen = self._exposure, {self._first + number for number in numbers}
        if not len(exposure.cut_off):
            return False
        changes = exposure.damage.changes
        exposure.finder.follow(c for c in changes if c.fault < self._first or c.fault in chosen)
        return bool(exposure.finder.is_cut(exposure.cut_off.copy()).any())


def depended_on(
    today: Scenario, flapping: Sequence[Flapping], gone: Sequence[Fault]
) -> list[Flapping]:
    """Those whose flaps cut the job off with these faults in force, and not without them."""
    if not (flapping and gone):
        return []
    outages = _Outages(today, [*gone, *(each.down for each in flapping)])
    if outages.cut_off(work := range(len(gone))):
        return []
    return [
        each
        for number, each in enumerate(flapping, len(gone))
        if outages.cut_off([*work, number]) and not outages.cut_off([number])
    ]


def dispensable(today: Scenario, flapping: Sequence[Flapping]) -> list[Flapping]:
    """As many of them, in order, as the job can do without at once."""
    if not flapping:
        return []
    outages, numbers = _Outages(today, [each.down for each in flapping]), list[int]()
    for number in range(len(flapping)):
        numbers += [number] * (not outages.cut_off([*numbers, number]))
    return [flapping[number] for number in numbers]
