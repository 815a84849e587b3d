"""The job's watchdog. Like PyTorch's, it gives each collective `workload.timeout` from its start.

A job that is in no collective, as when all that run are plain flows, or computes on dead GPUs, is
given as long from its last progress.
"""

from collections.abc import Iterable

from twin.engine.protocol import Engine, EngineShard
from twin.engine.reports import OpenOp, Report
from twin.jit import NEVER
from workloads import Program, Transfers


class Watchdog:
    def __init__(self, timeout_ps: int, program: Program) -> None:
        self._timeout_ps, self._program = timeout_ps, program
        self.progress_ps = 0
        self._since_ps = 0
        """The clock of no op that is open, or still to come, starts before this."""
        self.overdue: OpenOp | None = None

    @property
    def look_ps(self) -> int:
        """The earliest time at which it could go off."""
        return min(min(self.progress_ps, self._since_ps) + self._timeout_ps, NEVER - 1)

    def restart(self, now_ps: int) -> None:
        self.progress_ps = self._since_ps = now_ps

    def expect_events(self, now_ps: int) -> None:
        """The shards' next event may have come forward."""
        self._since_ps = min(self._since_ps, now_ps)

    def note(self, reports: Iterable[Report], resumed_ps: int) -> None:
        self.progress_ps = max(resumed_ps, *(report.progress_ps for report in reports))

    def _is_watched(self, open_op: OpenOp) -> bool:
        node = self._program.nodes[open_op.op]
        return not (isinstance(node, Transfers) and node.is_listed)

    def goes_off(self, group: Engine, now_ps: int, next_ps: int) -> bool:
        """Whether the job is dead. Nothing happens in the shards before `next_ps`."""
        if now_ps < self.look_ps:
            return False
        found = sorted(each for some in group.call(EngineShard.open_ops) for each in some)
        oldest = min(filter(self._is_watched, found), key=lambda op: op.start_ps, default=None)
        self._since_ps = min(max(now_ps, next_ps), oldest.start_ps if oldest else NEVER)
        self.overdue = oldest if now_ps >= self._since_ps + self._timeout_ps else None
        return now_ps >= self.look_ps
