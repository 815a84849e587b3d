"""What the driver, replays and close-ups ask of an engine's shards, between two runs of rounds."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from actors import Steppable
from twin.engine.reports import Blocked, DetailedReport, Full, OpenOp, Report, Waiter
from twin.engine.results import Captured, FineCounts, PortStats
from twin.faults.timeline import Transition


class EngineShard(Protocol):
    """A shard of the packet engine, or the whole flow model."""

    def schedule(self, changes: Sequence[Transition]) -> None:
        """Add transitions, in order and not in the past."""

    def forget_faults(self, now_ps: int) -> None:
        """Drop the scenario's transitions that are still to come. Clustermapper's stay."""

    def launch(self, job: int, first_step: int, last_step: int, now_ps: int) -> None:
        """Start a job that was halted, or whose ranks have all ended the same last step."""

    def end_after(self, last_step: int, now_ps: int) -> None:
        """Make that step job 0's last."""

    def halt(self, job: int, now_ps: int) -> None:
        """Kill a job, on every shard at once. Its failure is dropped."""

    def report(self) -> Report: ...

    def detailed_report(self) -> DetailedReport:
        """All that a close-up looks at."""

    def blockages(self) -> list[Blocked | Full]:
        """The ports that PFC or credits hold up."""

    def waiters(self) -> list[Waiter]:
        """What job 0's ranks wait for."""

    def open_ops(self) -> list[OpenOp]:
        """For each op of job 0 that is under way, the rank that has been in it longest."""

    def port_stats(self, count: int) -> list[PortStats]:
        """The ports' counters, with the `count` worst ports by each measure."""

    def mark_loads(self) -> None: ...

    def repeat_loads(self, skipped_steps: int, simulated_steps: int) -> None:
        """Have port counters count skipped steps, each like those simulated since `mark_loads`."""

    def fine_counts(self) -> list[FineCounts]: ...

    def buffers(self) -> dict[str, NDArray[np.uint8]]:
        """The results of ops with real payload."""

    def snapshot(self) -> bytes: ...


class PacketLevelShard(Protocol):
    """What only a shard that simulates single packets can tell."""

    def loops(self) -> NDArray[Any]:
        """The records of Clustermapper's probe loops."""

    def captured(self) -> list[Captured]:
        """The packets captured since the last call."""


Engine = Steppable[EngineShard]
