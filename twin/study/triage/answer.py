"""The answer to a triage, for people and for scripts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twin.scenario import Scenario
from twin.scenario.calibration_status import CalibrationStatus
from twin.study.batch.intervals import CONFIDENCE, Interval
from twin.study.batch.pages import columns_of
from twin.study.triage.choices import NO_CHECKPOINTS
from twin.study.triage.prices import ACTIONS, LONGEST_S, Action, Flip
from twin.study.triage.restarts import Checkpoints, Hazard
from twin.study.whatif.today import Today, some
from twin.telemetry.wording import counted, format_number, format_percent, format_seconds

ACCURACY = 0.1
"""Costs that differ by less than this share of the larger are too close to call."""
_S_PER_DAY = 86_400
CAUSES = {
    "slowdown": "slower or stalled steps",
    "flaps": "faults that recur",
    "fatal_failure": "the risk of a failure that would now be fatal",
    "standstill": "standing still",
    "restart": "the restart",
    "unsaved_work": "work since the last checkpoint",
}


@dataclass(frozen=True)
class Option:
    action: Action
    how: str
    """What to do, as a command in lower case."""
    lost_gpu_hours: Interval
    causes: Mapping[str, float]
    """GPU-hours, by the keys of `CAUSES`."""
    slowdown: float | None
    """How much longer the steps then take, flaps apart, or None if the job stands still."""
    hazards: Sequence[Hazard]
    """The failures that would then be fatal, and are not with the part sound."""

    def facts(self) -> dict[str, Any]:
        return {
            **columns_of("lost_gpu_hours", self.lost_gpu_hours),
            "how": self.how,
            "causes": dict(self.causes),
            "slowdown": self.slowdown,
            "newly_fatal": [
                {
                    "failure": each.name,
                    "elements": each.elements,
                    "per_day": each.per_s * _S_PER_DAY,
                }
                for each in self.hazards
            ],
        }

    def describe(self) -> str:
        mean, low, high = (format_number(each or 0.0) for each in self.lost_gpu_hours)
        bounds = f" ({CONFIDENCE:.0%} confidence: {low} to {high})" * (low != high)
        is_slow = self.slowdown and self.action != "evict"
        longer = f" ({format_percent(self.slowdown or 0)} longer)" if is_slow else ""
        causes = [
            f"{format_number(hours)} for {CAUSES[cause]}{longer * (cause == 'slowdown')}"
            for cause, hours in sorted(self.causes.items(), key=lambda each: -each[1])
            if hours
        ]
        why = f" That is {', '.join(causes)}." * bool(causes)
        return f"{mean} GPU-hours{bounds}: {self.how}.{why}"


@dataclass(frozen=True)
class Triage:
    target: str
    repair_in_s: float
    best: Action
    masked_by: Sequence[str]
    """The other degraded parts that may be why keeping this one is best."""
    options: Mapping[Action, Option]
    """Those that can be done."""
    impossible: Mapping[Action, str]
    """Why each of the others cannot."""
    flips: Sequence[Flip]
    by_repair_time: Sequence[tuple[float, Mapping[Action, float]]]
    """Each option's GPU-hours at other repair times, in seconds."""
    condition: Sequence[str]
    """What is wrong with the part."""
    notes: Sequence[str]
    fails_anyway: bool
    """The job fails even with the part sound, so nothing was priced."""
    gpus: int
    checkpoints: Checkpoints | None
    seeds: int
    steps: int
    """The most that any one cost was measured with, as are `seeds`."""
    scenario: Scenario
    today: Today
    """The rest of the cluster."""
    folder: Path
    calibration: CalibrationStatus

    @property
    def too_close(self) -> list[Action]:
        """The other options that may well cost no more than the best."""
        best = self.options[self.best].lost_gpu_hours
        return [
            action
            for action, cost in ((a, option.lost_gpu_hours) for a, option in self.options.items())
            if action != self.best
            and self.condition
            and ((cost.low or 0) <= (best.high or 0) or best.mean >= (1 - ACCURACY) * cost.mean)
        ]

    @property
    def is_open(self) -> bool:
        """Whether `best` is not surely the thing to do."""
        return (
            bool(self.too_close or self.masked_by) or self.fails_anyway or self.is_eviction_unpriced
        )

    @property
    def flip(self) -> Flip | None:
        """The one that is nearest to the repair time, by their ratio."""

        def distance(flip: Flip) -> float:
            return max(flip.repair_in_s / self.repair_in_s, self.repair_in_s / flip.repair_in_s)

        return min(self.flips, key=distance, default=None)

    def facts(self) -> dict[str, Any]:
        options = {each: self.options.get(each) for each in ACTIONS}
        return {
            "target": self.target,
            "best": self.best,
            "too_close_to_call": bool(self.too_close),
            "as_good": self.too_close,
            "repair_in_s": self.repair_in_s,
            "options": {action: option and option.facts() for action, option in options.items()},
            "impossible": dict(self.impossible),
            "flips_at_s": self.flip and self.flip.repair_in_s,
            "flips": [flip._asdict() for flip in self.flips],
            "masked_by": list(self.masked_by),
            "fails_anyway": self.fails_anyway,
            "condition": list(self.condition),
            "notes": list(self.notes),
            "gpus": self.gpus,
            "checkpoints": self.checkpoints and self.checkpoints._asdict(),
            "confidence": CONFIDENCE,
            "simulated": {"seeds": self.seeds, "steps": self.steps},
            "in_force": self.today.facts(),
            "fidelity": self.scenario.fidelity,
            "calibration": self.calibration.facts(),
            "folder": str(self.folder),
        }

    @property
    def is_eviction_unpriced(self) -> bool:
        """Whether evicting might be best, for all that the scenario tells."""
        return bool(self.condition) and self.impossible.get("evict") == NO_CHECKPOINTS

    def no_choice(self) -> tuple[str, str] | None:
        """Two sentences on why there is nothing to choose, if that is so."""
        if self.fails_anyway:
            return f"The job fails even with {self.target} sound.", "Mend what stops it first."
        if not self.condition:
            return (
                f"The scenario has no fault of {self.target} itself.",
                "There is no choice to make.",
            )
        return None

    def headline(self) -> str:
        if sentences := self.no_choice():
            return " ".join(sentences)
        option = self.options[self.best]
        cost = f"{format_number(option.lost_gpu_hours.mean)} GPU-hours"
        until = f"until a repair in {format_seconds(self.repair_in_s)}"
        doubt = f" Too close to call against {' and '.join(self.too_close)}." * bool(self.too_close)
        doubt += " Evicting was not priced, and may cost less." * self.is_eviction_unpriced
        doubt += f" But {some(self.masked_by)} may hide its cost." * bool(self.masked_by)
        return f"{self.best.upper()} {self.target}: {option.how}. That costs {cost} {until}.{doubt}"

    def describe_flips(self) -> str:
        if not self.flips:
            days = LONGEST_S // _S_PER_DAY
            return f"never: {self.best} is best for any repair within {days:.0f} days"
        stretches = [
            f"{flip.sooner} if the repair comes within {format_seconds(flip.repair_in_s)}"
            for flip in self.flips
        ]
        return f"{', '.join(stretches)}, and otherwise {self.flips[-1].later}"

    def details(self) -> dict[str, str]:
        rows = {"Fault": "; ".join(self.condition) or "none in the scenario"}
        for action in ACTIONS:
            option = self.options.get(action)
            cannot = f"cannot be done: {self.impossible.get(action)}"
            rows[action.capitalize()] = option.describe() if option else cannot
        rows |= {"Flips": self.describe_flips(), "Elsewhere": self.today.describe()}
        if (saves := self.checkpoints) and "evict" in self.options:
            every, restart, since = map(format_seconds, saves)
            rows["Restarts"] = f"take {restart}; a checkpoint every {every}, the last {since} ago"
        runs = f"{counted(self.steps, 'step')} at {self.scenario.fidelity} fidelity"
        rows["Simulated"] = f"up to {runs}, on up to {self.seeds} seeds, for {self.gpus:,} GPUs"
        return rows | {"Accuracy": str(self.calibration)}
