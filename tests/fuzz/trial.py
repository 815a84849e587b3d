"""Runs one seed past all the checkers."""

from collections import Counter

from tests.fuzz.checkers import CHECKERS
from tests.sim import follow
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation

_MOST_PACKETS = 5_000_000
"""Hundreds of times the largest workload. A run that sends more is caught in a loop."""


class _Bounded(Simulation):
    def updates(self):
        for update in super().updates():
            packets = update.totals.packets
            assert packets["retransmitted"] + packets["control"] < _MOST_PACKETS, packets
            yield update


def _checked_run(case, **layout):
    with _Bounded(case.scenario, Layout(local=True, **layout)) as simulation:
        run = follow(simulation)
        for checker in CHECKERS:
            checker(case, run, simulation.group._shards)
    return run


def try_case(case):
    """Raises if an invariant is broken. Returns counts of what happened."""
    run = _checked_run(case)
    counts = Counter(run.recovery | run.packets | {"checked_bytes": run.totals.checked_bytes})
    counts.update([run.outcome.status, *(event.event for event in run.events)])
    counts["nvlink"] += case.scenario.fabric.gpus_per_node > 1
    if case.other_layout:
        other = _checked_run(case, **case.other_layout)
        assert other.digest == run.digest, f"{case.other_layout} gives another digest"
        counts["resharded"] += 1
    return counts
