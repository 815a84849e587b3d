"""An incident's two pictures: when its faults were, and where."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from twin.faults.timeline import Occurrence
from twin.study.brief.clock import Clock
from twin.study.brief.fabric_map import MOST_NUMBERED, FabricMap, Mark
from twin.study.brief.timeline import Curve, Lane, Span, Timeline
from twin.study.explain.explanation import Explained
from twin.study.explain.steps import Steps
from twin.telemetry.wording import counted
from twin.units import SECOND, seconds

_MEASURED = {
    "unexplained": ("Measured steps were slower than the twin's", "harmful"),
    "overstated": ("Measured steps were faster than the twin's", "doubtful"),
}


class Incident:
    """The targets that had a fault, the costliest first. Those at the top get numbers."""

    def __init__(self, explained: Explained) -> None:
        self._explained, found = explained, explained.findings
        self._occurrences = defaultdict[str, list[Occurrence]](list)
        for each in explained.occurrences:
            self._occurrences[each.target].append(each)
        styles = {each["target"]: "harmful" for each in found["repairs"]}
        for target in (*(each["target"] for each in found["still_down"]), *found["not_cleared"]):
            styles.setdefault(target, "doubtful")
        for target in self._occurrences:
            styles.setdefault(target, "harmless")
        self._styles = styles
        self._numbered, self._rest = [*styles][:MOST_NUMBERED], [*styles][MOST_NUMBERED:]

    def _rest_by_style(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for target in self._rest:
            groups[self._styles[target]].append(target)
        return groups

    def fabric_map(self) -> FabricMap:
        def mark(targets: list[str], style: str, number: int | None = None) -> Mark:
            suspects = (self._explained.suspects[self._occurrences[t][0]] for t in targets)
            return Mark(
                [part for each in suspects for part in each.elements.values()], style, number
            )

        marks = [mark([t], self._styles[t], n) for n, t in enumerate(self._numbered, 1)]
        marks += [mark(targets, style) for style, targets in self._rest_by_style().items()]
        return FabricMap(self._explained.run.scenario.fabric.topology, marks)

    def timeline(self, clock: Clock) -> Timeline:
        run, found = self._explained.run, self._explained.findings
        steps, measured = Steps(run.steps), None
        times_ps, steps_s = steps.curve(steps.durations_ps / SECOND)
        simulated = Curve(times_ps / SECOND, steps_s)
        if self._explained.overlaid:
            simulated, measured = self._explained.overlaid
        end_s = float(simulated.times_s.max(initial=seconds(run.end_ps)))
        asked = found["at"] and (found["at"]["start_s"], found["at"]["end_s"])
        lanes = [*self._job_lanes(), *self._fault_lanes()]
        return Timeline(clock, end_s, simulated, lanes, measured, asked)

    def _job_lanes(self) -> Iterator[Lane]:
        run = self._explained.run
        events = [each for each in run.events if each.kills_job or each.event == "restart"]
        spans_ps = pairwise([*(each.time_ps for each in events), run.end_ps])
        down = [
            (seconds(from_ps), seconds(to_ps))
            for event, (from_ps, to_ps) in zip(events, spans_ps, strict=True)
            if event.kills_job
        ]
        if down:
            restarts = counted(len(events) - len(down), "restart")
            yield Lane(
                f"The job was down: {counted(len(down), 'failure')}, {restarts}", down, "job"
            )
        for key, (label, style) in _MEASURED.items():
            if stretches := self._explained.findings.get("measured", {}).get(key):
                yield Lane(label, [(each["start_s"], each["end_s"]) for each in stretches], style)

    def _fault_lanes(self) -> Iterator[Lane]:
        for number, target in enumerate(self._numbered, 1):
            own = self._occurrences[target]
            kinds = ", ".join(dict.fromkeys(each.fault.kind for each in own))
            times = f", {len(own):,} times" * (len(own) > 1)
            yield Lane(
                f"{target} ({kinds}{times})", self._spans([target]), self._styles[target], number
            )
        for style, targets in self._rest_by_style().items():
            yield Lane(counted(len(targets), "more part"), self._spans(targets), style)

    def _spans(self, targets: list[str]) -> list[Span]:
        end_ps = self._explained.run.end_ps
        own = (each for target in targets for each in self._occurrences[target])
        return [(seconds(each.start_ps), seconds(min(each.end_ps, end_ps))) for each in own]
