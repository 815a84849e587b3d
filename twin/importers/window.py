"""The stretch of time that the new scenario covers."""

from collections.abc import Iterable
from typing import NamedTuple

from twin.errors import ScenarioError
from twin.importers.evidence import BEFORE, NEVER, Evidence, Outage
from twin.io import limits
from twin.io.times import MINUTE_US, SECOND_US, moment


class Window(NamedTuple):
    start_us: int
    end_us: int
    is_cut: bool = False
    """Whether the limit on a scenario's length left some of the input out."""

    @property
    def is_timeless(self) -> bool:
        """Whether the input has only snapshots, so that the scenario keeps its own length."""
        return self.start_us == BEFORE

    def holds(self, outage: Outage) -> bool:
        ongoing = outage.end_us > self.start_us or outage.start_us >= self.start_us
        return ongoing and outage.start_us < self.end_us


def shown(time_us: int) -> str:
    return moment(time_us).strftime("%Y-%m-%dT%H:%M:%SZ")


def choose_window(evidence: Evidence, outages: Iterable[Outage], own_us: list[int]) -> Window:
    """`own_us` has the clock times of the scenario's own faults, which must stay within it."""
    if evidence.first_us == NEVER:
        if (evidence.from_us == BEFORE) != (evidence.to_us == NEVER):
            raise ScenarioError("snapshots cover no time, so give both --from and --to, or neither")
        if evidence.from_us == BEFORE:
            return Window(BEFORE, NEVER)
        evidence.covers(evidence.from_us, evidence.to_us)
    first_us, last_us = min([evidence.first_us, *own_us]), max([evidence.last_us, *own_us])
    if evidence.from_us > evidence.last_us or evidence.to_us < evidence.first_us:
        raise ScenarioError(
            f"--from and --to leave nothing: the input runs from {shown(evidence.first_us)} to "
            f"{shown(evidence.last_us)}. Check them, and --tz and --year."
        )
    margin_us = min(max((last_us - first_us) // 20, SECOND_US), MINUTE_US)
    edges_us = (each.end_us if each.start_us == BEFORE else each.start_us for each in outages)
    lead_us = min([*edges_us, *own_us, NEVER]) - margin_us
    start_us, end_us = evidence.from_us, evidence.to_us
    if end_us == NEVER:
        end_us = -(-(last_us + margin_us) // SECOND_US) * SECOND_US
    if start_us == BEFORE:
        start_us = min(first_us, lead_us, end_us - SECOND_US)
        if end_us - start_us > limits.WINDOW_US and lead_us < end_us:
            start_us = lead_us  # Skips quiet days, or a line from a clock that was not yet set.
        start_us = max(0, start_us - start_us % SECOND_US)
    is_cut = end_us - start_us > limits.WINDOW_US
    if is_cut and evidence.from_us == BEFORE and evidence.to_us != NEVER:
        start_us = end_us - limits.WINDOW_US
    end_us = min(end_us, start_us + limits.WINDOW_US)
    for time_us in own_us:
        if not start_us <= time_us <= end_us or end_us < evidence.first_us:
            raise ScenarioError(
                f"--into has a fault at {shown(time_us)}, which one run cannot cover together "
                "with this input and window; remove it, or give its `at` as a time into the run"
            )
    return Window(start_us, end_us, is_cut)
