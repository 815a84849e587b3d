"""The answer to `twin risk`, for people and for scripts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twin.io.hostlists import fold_hostlist
from twin.scenario import format_time
from twin.scenario.calibration_status import CalibrationStatus
from twin.study.batch.intervals import CONFIDENCE, Interval
from twin.study.whatif.today import Today
from twin.telemetry.wording import counted
from twin.units import seconds

NOUNS = {
    "host": "host",
    "node": "NVLink domain",
    "gpu": "GPU",
    "nic": "NIC",
    "nic_link": "NIC link",
    "switch_link": "switch link",
    "t0": "T0",
    "upper_switch": "upper switch",
    "optic": "optic",
}
_MOST_NAMED, _MOST_FOLDED, _LONGEST_FOLDED = 4, 4096, 60


def some(names: Sequence[str], count: int | None = None) -> str:
    """So many names as a short hostlist, or else the first few."""
    count = len(names) if count is None else count
    if count == len(names) <= _MOST_FOLDED and not any("," in name for name in names):
        folded = ", ".join(fold_hostlist(names))
        if len(folded) <= _LONGEST_FOLDED:
            return folded
    more = count - min(len(names), _MOST_NAMED)
    shown = (f"({name})" if "," in name else name for name in names[:_MOST_NAMED])
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


@dataclass(frozen=True, kw_only=True)
class Group:
    """Elements that are alike, each of which may fail alone."""

    element: str
    """A key of NOUNS."""
    targets: tuple[str, ...]
    """By the user's names. A fatal group has them all, and a costly one the first few hundred."""
    count: int
    because_of: tuple[str, ...] = ()
    """The targets of today's faults that make it fatal, or worse than it would be."""
    per_year: float | None = None
    """How often any of them fails for long, if the failure rates have that element."""
    is_assumed: bool = False
    """Whether they are optics that the scenario does not name. Each is then a list of links."""
    failure: str | None = None
    """How a job died, in a run in which the first target failed."""

    @property
    def noun(self) -> str:
        """Such as "3 NIC links"."""
        noun = NOUNS[self.element]
        return f"{self.count:,} {noun}{('es' if noun.endswith('ch') else 's') * (self.count != 1)}"

    @property
    def names(self) -> Sequence[str]:
        """For people. An optic that has no name goes by its first link."""
        if not self.is_assumed:
            return self.targets
        return [f"the optic of {each.partition(',')[0]}" for each in self.targets]

    def facts(self) -> dict[str, Any]:
        named: dict[str, Any] = {
            "target": list(self.targets) if self.count > 1 else self.targets[0]
        }
        if self.is_assumed:
            named = {"links": [each.split(",") for each in self.targets]}
        return named | {
            "element": self.element,
            "count": self.count,
            "because_of": list(self.because_of),
            "per_year": self.per_year,
            "failure": self.failure,
        }


@dataclass(frozen=True, kw_only=True)
class Fatal(Group):
    when_healthy: bool
    """Whether it would kill the job on a cluster with no faults too."""

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"when_healthy": self.when_healthy}


@dataclass(frozen=True, kw_only=True)
class Costly(Group):
    """The figures are those of its first target. They are None if it was not simulated."""

    lost_gpu_hours: Interval | None = None
    """Until the repair."""
    slowdown: Interval | None = None
    """Of the steps, once the job has settled."""
    stall_s: float | None = None
    """What the job loses once, at the failure and at the repair."""
    is_settled: bool = True
    """False if the job was still losing packets at the end of a run."""

    def facts(self) -> dict[str, Any]:
        lost, slowdown = self.lost_gpu_hours, self.slowdown
        return super().facts() | {
            "lost_gpu_hours": lost and lost.mean,
            "lost_gpu_hours_low": lost and lost.low,
            "lost_gpu_hours_high": lost and lost.high,
            "slowdown": slowdown and slowdown.mean,
            "stall_s": self.stall_s,
            "settled": self.is_settled,
        }


@dataclass(frozen=True)
class Repair:
    """What mending one of today's faults alone would do."""

    target: str
    no_longer_fatal: tuple[str, ...] = ()
    kills_per_year: float = 0.0
    """How often one of those fails."""
    spared_gpu_hours: float = 0.0
    """The most that it adds to the cost of a next failure, as far as that was simulated."""
    is_blocking: bool = False
    """Whether it is among the reasons why the job cannot run today."""

    def facts(self) -> dict[str, Any]:
        return vars(self) | {"no_longer_fatal": list(self.no_longer_fatal)}

    def describe(self) -> str:
        if self.is_blocking:
            return "the job cannot run without it"
        if fatal := self.no_longer_fatal:
            return f"the job then survives the loss of {some(fatal)}"
        return f"a next failure then costs up to {self.spared_gpu_hours:,.3g} GPU-hours less"


@dataclass(frozen=True, kw_only=True)
class Risk:
    fatal: list[Fatal]
    """What today's faults have made fatal comes first. Then the likeliest does."""
    costly: list[Costly]
    """The dearest first, and those that were not simulated last."""
    repairs: list[Repair]
    """The one that removes most risk first."""
    failure: str | None
    """Why the job cannot run even today."""
    harmless: int
    """The links, switches and optics that were ruled out: dead, or of no use to the job."""
    repair_in_ps: int
    gpus: int
    seeds: int
    steps: int
    caveats: list[str]
    today: Today
    calibration: CalibrationStatus
    folder: Path

    @property
    def newly_fatal(self) -> list[Fatal]:
        return [group for group in self.fatal if not group.when_healthy]

    @property
    def dearest(self) -> list[Costly]:
        """The group that cost most, and those whose intervals reach its own."""
        priced = [(group, lost) for group in self.costly if (lost := group.lost_gpu_hours)]
        return [group for group, lost in priced if (lost.high or 0) >= (priced[0][1].low or 0)]

    def facts(self) -> dict[str, Any]:
        """An optic without a name is no one target, so those have lists of their own."""

        def listed(groups: Sequence[Group], is_assumed: bool) -> list[dict[str, Any]]:
            return [group.facts() for group in groups if group.is_assumed == is_assumed]

        return {
            "fatal": listed(self.fatal, False),
            "costly": listed(self.costly, False),
            "fatal_optics": listed(self.fatal, True),
            "costly_optics": listed(self.costly, True),
            "repairs": [repair.facts() for repair in self.repairs],
            "too_close_to_call": len(self.dearest) > 1,
            "fails_today": self.failure,
            "harmless": self.harmless,
            "repair_in_s": seconds(self.repair_in_ps),
            "gpus": self.gpus,
            "confidence": CONFIDENCE,
            "simulated": {"seeds": self.seeds, "steps": self.steps},
            "caveats": self.caveats,
            "in_force": [{"kind": f.kind, "target": list(f.target)} for f in self.today.in_force],
            "fidelity": self.today.scenario.fidelity,
            "calibration": self.calibration.facts(),
            "folder": str(self.folder),
        }

    def headline(self) -> str:
        if self.failure:
            return f"The job cannot run on today's cluster. {self.failure}"
        if not (count := sum(group.count for group in self.newly_fatal)):
            return "No single failure would kill the job that would not on a healthy cluster."
        return f"Today's faults have made {counted(count, 'more single failure')} fatal to the job."

    def advice(self) -> str:
        """The best repair or, with none, the dearest failure that the job survives."""
        if self.repairs:
            return f"Repair {self.repairs[0].target} first: {self.repairs[0].describe()}."
        return self.describe_dearest(lambda hours: f"{hours:,.3g} GPU-hours")

    def describe_dearest(self, cost: Callable[[float], str]) -> str:
        """One sentence, or none if nothing was priced."""
        if not (dearest := self.dearest) or not (lost := dearest[0].lost_gpu_hours):
            return ""
        is_whole = all(group.lost_gpu_hours or group.failure for group in self.costly)
        among = f"Of the {'simulated ' * (not is_whole)}failures that it survives"
        name, until = dearest[0].names[0], f"with a repair in {format_time(self.repair_in_ps)}"
        if len(dearest) == 1:
            return f"{among}, that of {name} costs most: {cost(lost.mean)}, {until}."
        most = max(each.lost_gpu_hours.high or 0 for each in dearest if each.lost_gpu_hours)
        return (
            f"{among}, none surely costs most: that of {name} costs about {cost(lost.mean)} "
            f"{until}, and none over {cost(most)}."
        )
