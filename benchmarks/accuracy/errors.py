"""How far one run is from the packet engine's, and which of the bounds that meets."""

import math
from statistics import mean, median
from typing import NamedTuple

from benchmarks.accuracy.runs import CRASHED, Result

_MEDIAN_BOUND, _WORST_BOUND, _LOST_FACTOR, _LOST_SLACK, _FAR_FACTOR = 0.03, 0.10, 2, 20, 2


class AgainstPacket(NamedTuple):
    """A run that crashed misses every bound. Packet itself must not have crashed."""

    packet: Result
    other: Result

    @property
    def has_crashed(self) -> bool:
        return self.other.status == CRASHED

    @property
    def median_error(self) -> float:
        return median(self.other.steps_s or [math.inf]) / median(self.packet.steps_s) - 1

    @property
    def mean_error(self) -> float:
        return mean(self.other.steps_s or [math.inf]) / mean(self.packet.steps_s) - 1

    @property
    def worst_error(self) -> float:
        return max(self.other.steps_s or [math.inf]) / max(self.packet.steps_s) - 1

    @property
    def is_median_within(self) -> bool:
        return abs(self.median_error) <= _MEDIAN_BOUND

    @property
    def is_worst_within(self) -> bool:
        return abs(self.worst_error) <= _WORST_BOUND

    @property
    def is_within_both(self) -> bool:
        """The steps before a failure say nothing for a run whose verdict is wrong."""
        return self.is_median_within and self.is_worst_within and not self.is_opposite

    @property
    def is_lost_within(self) -> bool:
        fewer, more = sorted((self.packet.lost, self.other.lost))
        return not self.has_crashed and more <= max(_LOST_FACTOR * fewer, fewer + _LOST_SLACK)

    @property
    def is_opposite(self) -> bool:
        return self.packet.status != self.other.status

    @property
    def is_far(self) -> bool:
        """Whether the worst step is over 2 times off."""
        return not 1 / _FAR_FACTOR <= 1 + self.worst_error <= _FAR_FACTOR

    @property
    def disagrees(self) -> bool:
        return self.is_opposite or self.is_far
