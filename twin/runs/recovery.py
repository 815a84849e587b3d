"""How often a run goes on after losing a node of its Ray cluster, and what it says of that."""

from collections.abc import Callable

from actors import MOST_LOSSES, ActorError, NodeLostError
from twin.scenario import format_time
from twin.telemetry.wording import counted


class Recoveries:
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._count = self._in_a_row = 0
        self._from_ps: int | None = None

    def allow(self, loss: NodeLostError, from_ps: int) -> None:
        """Says that the run goes back to this time, or raises if it has done so too often."""
        self._in_a_row = self._in_a_row + 1 if from_ps == self._from_ps else 1
        self._from_ps = from_ps
        if self._in_a_row > MOST_LOSSES:
            raise ActorError(
                f"{loss}, and that makes {self._in_a_row} losses with no checkpoint between them"
            ) from loss
        self._count += 1
        place = f"the checkpoint at {format_time(from_ps)}" if from_ps else "the start"
        self._note(f"Warning: {loss}. Going on from {place}, with new actors.")

    def warnings(self) -> list[str]:
        if not self._count:
            return []
        return [
            f"the run lost a Ray node {counted(self._count, 'time')}, and did some of its work "
            "again, which changes no result"
        ]
