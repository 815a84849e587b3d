"""The parts of the network that have gone down again and again, and are taken to go on so."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from twin.scenario import Fault
from twin.scenario.fault_kinds import DownFault
from twin.telemetry.wording import format_seconds
from twin.units import seconds

FEWEST_FLAPS = 3


class Flapping(NamedTuple):
    """Targets that flap together, as an optic's ports do."""

    target: tuple[str, ...]
    every_ps: int
    """The mean time from one flap to the next."""
    mean_ps: int
    longest_ps: int

    @property
    def name(self) -> str:
        return ", ".join(self.target)

    @property
    def down(self) -> Fault:
        return DownFault.model_construct(target=self.target)

    @property
    def duty(self) -> float:
        return min(1.0, self.mean_ps / self.every_ps)

    def describe(self) -> str:
        longest, every = (format_seconds(seconds(ps)) for ps in (self.longest_ps, self.every_ps))
        return f"{self.name} flaps for up to {longest} about every {every}"


def flapping_among(repaired: Sequence[Fault], end_ps: int) -> list[Flapping]:
    """The pace is that from a target's first outage to the end of the log, at `end_ps`."""
    outages, together = defaultdict[str, list[Fault]](list), defaultdict(list)
    for fault in repaired:
        for name in fault.target if fault.effect == "down" and not fault.stagger_ps else ():
            outages[name].append(fault)
    for name, own in outages.items():
        times = ((f.at_ps or 0, f.for_ps or 0, f.repeats, f.period_ps or 0) for f in own)
        together[tuple(sorted(times))].append(name)
    found = []
    for series, names in together.items():
        if (count := sum(repeats for _, _, repeats, _ in series)) < FEWEST_FLAPS:
            continue
        first_ps = series[0][0]
        last_ps = max(at_ps + (repeats - 1) * period_ps for at_ps, _, repeats, period_ps in series)
        every_ps = max(1, (end_ps - first_ps) // count, (last_ps - first_ps) // (count - 1))
        down_ps = sum(for_ps * repeats for _, for_ps, repeats, _ in series)
        longest_ps = max(for_ps for _, for_ps, _, _ in series)
        found.append(Flapping(tuple(names), every_ps, down_ps // count, longest_ps))
    return found
