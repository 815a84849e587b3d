"""The job's own checkpoints: what a failure loses, and whether and when the job runs again."""

from collections.abc import Iterable

from twin.engine.driver.skipping import Skip
from twin.engine.driver.spares import Replacement, Shortage, none_left, some_of
from twin.engine.results import Event, Step
from twin.jit import NEVER
from twin.scenario import Workload, format_time
from twin.scenario.targets.own_names import OwnNames
from twin.units import MAX_TIME_PS

MOST_FUTILE = 3
"""Restarts in a row that finish no step, with no repair in sight."""
MOST_UNSAVED = 1000
"""Restarts in a row that reach no checkpoint, in a run that no duration ends."""
_LOOKS_WHILE_DOWN = 64


class Restarts:
    def __init__(self, workload: Workload) -> None:
        self._every_ps, self._takes_ps = workload.checkpoint_every_ps, workload.restart_takes_ps
        self._steps = workload.steps
        self.launched_ps = 0
        self.resumed_ps = 0
        """When it last began to run, after a failure or a skip."""
        self.due_ps = NEVER
        """While the job is down: when it runs again."""
        self._count = self._saved_steps = self._saved_ps = 0
        self._unsaved_steps = self._unsaved_ps = 0
        self._has_stepped = False
        self._futile = self._since_checkpoint = 0

    @property
    def is_allowed(self) -> bool:
        return self._takes_ps is not None

    @property
    def is_down(self) -> bool:
        return self.due_ps != NEVER

    def next_look_ps(self, after_ps: int) -> int:
        """While the job is down, a group does not stop for the failures of other jobs. They are
        looked for at these times, of which the last is the restart.
        """
        apart_ps = (self._takes_ps or 0) // _LOOKS_WHILE_DOWN + 1
        return self.due_ps - max(0, self.due_ps - after_ps - 1) // apart_ps * apart_ps

    def note(self, steps: Iterable[Step]) -> None:
        for step in steps if self._every_ps else ():
            self._has_stepped = True
            self._unsaved_steps += 1
            self._unsaved_ps += step.end_ps - step.start_ps
            if step.end_ps >= self._saved_ps + (self._every_ps or 0):
                self._saved_steps += self._unsaved_steps
                self._saved_ps = step.end_ps
                self._unsaved_steps = self._unsaved_ps = self._since_checkpoint = 0

    def note_skipped(self, skip: Skip) -> None:
        """Count skipped steps as of equal length. Only the last to take a checkpoint matters."""
        if not self._every_ps:
            return
        step_ps = max(1, (skip.end_ps - skip.start_ps) // skip.steps)
        first = max(1, -((skip.start_ps - self._saved_ps - self._every_ps) // step_ps))
        saved = 0
        if first <= skip.steps:
            saved = skip.steps - (skip.steps - first) % -(-self._every_ps // step_ps)
            self._saved_steps += self._unsaved_steps + saved
            self._saved_ps = skip.start_ps + saved * step_ps
            self._unsaved_steps = self._unsaved_ps = self._since_checkpoint = 0
        self._unsaved_steps += skip.steps - saved
        self._unsaved_ps += skip.end_ps - skip.start_ps - saved * step_ps

    def fail(self, failure: Event, may_mend: bool, shortage: Shortage | None) -> Event:
        """The failure with what it cost. The job is then down, unless it has been given up."""
        if self._takes_ps is None:
            return failure
        is_futile = self._count > 0 and not self._has_stepped and not may_mend
        self._futile = self._futile + 1 if is_futile else 0
        lost = {"lost_steps": self._unsaved_steps, "lost_steps_ps": self._unsaved_ps}
        self._unsaved_steps = self._unsaved_ps = 0
        message = f"{failure.message} Finished steps lost: {lost['lost_steps']:,}."
        due_ps = max(failure.time_ps + self._takes_ps, shortage.until_ps if shortage else 0)
        if shortage and due_ps == NEVER:
            message += f" The job is given up, as {shortage.words}, and no repair is to come."
        elif reason := self._why_not_again(due_ps):
            message += f" The job is given up, as {reason}."
        else:
            self.due_ps = due_ps
            if shortage and due_ps == shortage.until_ps:
                repair = format_time(due_ps - 1)
                message += f" The job waits for a repair at {repair}, as {shortage.words}."
        return failure._replace(message=message, details=failure.details | lost)

    def _why_not_again(self, due_ps: int) -> str | None:
        if self._futile >= MOST_FUTILE:
            return f"{MOST_FUTILE} restarts in a row finished no step, and no repair is to come"
        if self._steps and self._since_checkpoint >= MOST_UNSAVED:
            return f"{MOST_UNSAVED:,} restarts in a row reached no checkpoint"
        if self._steps and due_ps > MAX_TIME_PS:
            return "it would restart after the longest time that can be simulated"
        return None

    def last_step(self, first_step: int) -> int:
        """Steps are numbered as they are run, so those that are run again get new numbers."""
        return NEVER if self._steps is None else first_step + self._steps - self._saved_steps - 1

    def restart(
        self,
        now_ps: int,
        first_step: int,
        spares: list[str],
        replacement: Replacement,
        own: OwnNames,
    ) -> Event:
        self._count += 1
        self._since_checkpoint += 1
        source = "the beginning"
        if self._saved_steps:
            source = f"its checkpoint (steps kept: {self._saved_steps:,})"
        self.launched_ps = self.resumed_ps = self._saved_ps = now_ps
        self.due_ps, self._has_stepped = NEVER, False
        message = f"The job restarts from {source}"
        details = {"step": first_step, "kept_steps": self._saved_steps, "spares": spares}
        if spares:
            message += f", with spares for {some_of(spares)}"
        elif replacement.stranded:
            message += f", though {none_left(replacement, own)}"
        if moves := [pair for pair in replacement.spares.items() if pair[1] is not None]:
            names = [[own.of(f"host{host}") for host in pair] for pair in moves]
            message += ": " + some_of([f"{new} replaces {old}" for old, new in names])
            details["hosts"] = [[*pair] for pair in moves]
        return Event(now_ps, "restart", message, details)
