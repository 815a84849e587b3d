"""How far each assumed constant moves a scenario's answer, and whether its verdict holds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple

from twin.scenario.constants import ENDS, Assumed, End
from twin.study.batch.intervals import Interval, interval
from twin.study.batch.pages import columns_of
from twin.study.sweep.results import PointResult

ANSWERS = ("step_mean_s", "step_max_s", "goodput")
"""The measures that make up the answer."""
LEAST_CHANGE, LEAST_CHANGE_OF_ONE_SEED = 0.001, 0.01


class Shift(NamedTuple):
    change: Interval
    """Against the defaults, seed by seed, as a share of their mean."""
    is_beyond_noise: bool


@dataclass
class ConstantResult:
    constant: Assumed
    default: str
    is_given: bool
    ends: dict[End, PointResult] = field(default_factory=dict)
    """Those that were run. An end may be the default itself."""
    refused: dict[End, str] = field(default_factory=dict)

    @property
    def status(self) -> str:
        if self.is_given:
            return "given"
        return "moved" if self.ends else "refused" if self.refused else "idle"

    def value(self, end: End) -> str | None:
        if end in self.ends:
            return self.ends[end].point.values["value"]
        return self.default if self.ends and end not in self.refused else None


def _by_seed(result: PointResult, measure: str) -> dict[int, float]:
    """A measure in the seeds in which the job lived."""
    return {
        sample.measured.summary["seed"]: value
        for sample in result.samples
        if sample.measured.survived and (value := sample.figures()[measure]) is not None
    }


@dataclass(frozen=True)
class Sensitivity:
    usual: PointResult
    constants: Sequence[ConstantResult]
    seeds: int

    def noise(self, measure: str) -> float | None:
        """The standard deviation over the seeds at the defaults, as a share of their mean."""
        values = list(_by_seed(self.usual, measure).values())
        return stdev(values) / fmean(values) if len(values) > 1 and any(values) else None

    def shift(self, result: PointResult, measure: str) -> Shift | None:
        """A change is beyond the noise if its interval leaves out zero, and it is larger than the
        seeds' own deviation."""
        usual, moved = _by_seed(self.usual, measure), _by_seed(result, measure)
        if not (seeds := [seed for seed in usual if seed in moved and usual[seed]]):
            return None
        mean = fmean(usual[seed] for seed in seeds)
        change = interval([(moved[seed] - usual[seed]) / mean for seed in seeds])
        least = LEAST_CHANGE_OF_ONE_SEED
        if change.high is not None:
            least = max(LEAST_CHANGE, change.high - change.mean)
        return Shift(change, abs(change.mean) > max(least, self.noise(measure) or 0))

    def holds(self, result: PointResult) -> bool:
        """Whether the job survives, and meets `expect`, in as many seeds as at the defaults."""
        seeds = {sample.measured.summary["seed"] for sample in result.samples}
        same = [each for each in self.usual.samples if each.measured.summary["seed"] in seeds]
        usual = PointResult(self.usual.point, same)
        return (result.survived, result.met) == (usual.survived, usual.met)

    def verdict_holds(self, each: ConstantResult) -> bool:
        return all(map(self.holds, each.ends.values()))

    def _shifts(self, each: ConstantResult, measures: Sequence[str]) -> list[Shift]:
        shifts = (self.shift(end, measure) for end in each.ends.values() for measure in measures)
        return [shift for shift in shifts if shift]

    def moves_answer(self, each: ConstantResult, measures: Sequence[str] = ANSWERS) -> bool:
        return any(shift.is_beyond_noise for shift in self._shifts(each, measures))

    def has_effect(self, each: ConstantResult) -> bool:
        """Whether any run differs at all from the same seed's at the defaults."""
        usual = {sample.measured.summary["digest"] for sample in self.usual.samples}
        return any(
            end.crashed or any(s.measured.summary["digest"] not in usual for s in end.samples)
            for end in each.ends.values()
        )

    def ranked(self, measures: Sequence[str] = ANSWERS) -> list[ConstantResult]:
        """The constants that had any effect, the weightiest first."""

        def weight(each: ConstantResult) -> tuple[bool, bool, float]:
            swing = max((abs(s.change.mean) for s in self._shifts(each, measures)), default=0)
            return not self.verdict_holds(each), self.moves_answer(each, measures), swing

        return sorted(filter(self.has_effect, self.constants), key=weight, reverse=True)

    def point_row(self, result: PointResult) -> dict[str, object]:
        row, shifts = result.row(), {measure: self.shift(result, measure) for measure in ANSWERS}
        for measure, shift in shifts.items():
            row |= columns_of(f"{measure.removesuffix('_s')}_change", shift and shift.change)
        is_moved = any(shift and shift.is_beyond_noise for shift in shifts.values())
        return row | {"moves_answer": is_moved, "verdict_holds": self.holds(result)}

    def row_of(self, each: ConstantResult) -> dict[str, object]:
        row = {"key": each.constant.key, "status": each.status, "value": each.default}
        return {
            **row,
            **{end: each.value(end) for end in ENDS},
            "moves_answer": self.moves_answer(each) if each.ends else None,
            "verdict_holds": self.verdict_holds(each) if each.ends else None,
            "needs": each.constant.need.value if each.status == "idle" else None,
            "refused": "; ".join(each.refused.values()) or None,
        }

    def facts(self) -> dict[str, Any]:
        ranked = self.ranked()
        constants = [*ranked, *(each for each in self.constants if each not in ranked)]
        return {
            "verdict_holds": all(map(self.verdict_holds, ranked)),
            "verdict_depends_on": [e.constant.key for e in ranked if not self.verdict_holds(e)],
            "moves_answer": [e.constant.key for e in ranked if self.moves_answer(e)],
            "given": [each.constant.key for each in constants if each.is_given],
            "noise": {measure: self.noise(measure) for measure in ANSWERS},
            "defaults": self.usual.row(),
            "constants": [
                self.row_of(each) | {"ends": list(map(self.point_row, each.ends.values()))}
                for each in constants
            ],
        }
