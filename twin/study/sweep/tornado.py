"""The words, the table and the tornado charts of a sweep of assumptions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from twin.scenario.constants import ENDS, End
from twin.scenario.problems import listed
from twin.study.batch.intervals import interval
from twin.study.batch.pages import MISSING, WRITERS, Findings, Plot, PlotPoint, ResultTable, spreads
from twin.study.sweep.results import MEASURES, PointResult
from twin.study.sweep.sensitivity import (
    ANSWERS,
    LEAST_CHANGE,
    LEAST_CHANGE_OF_ONE_SEED,
    ConstantResult,
    Sensitivity,
)
from twin.telemetry.wording import counted

_MOST_BARS = 16


def findings_of(found: Sensitivity) -> Findings:
    points = [found.usual, *(end for each in found.constants for end in each.ends.values())]
    shown = [measure for measure in ANSWERS if _is_worth_showing(measure, found, points)]
    return Findings(
        f"Assumptions of {found.usual.point.scenario.name}",
        _lead(found, shown),
        _table(found, shown),
        [_tornado(found, measure) for measure in shown],
        list(_notes(found)),
        [f"The twin failed on {crashed}" for point in points for crashed in point.crashed],
        [
            f"With {end.point.label}, {_fate(end)}."
            for each in found.ranked()
            for end in each.ends.values()
            if not found.holds(end)
        ],
    )


def _is_worth_showing(measure: str, found: Sensitivity, points: Iterable[PointResult]) -> bool:
    if not found.usual.survived:
        return False
    if measure == "step_max_s":
        return found.usual.over_seeds(measure) != found.usual.over_seeds("step_mean_s")
    shifts = (found.shift(point, measure) for point in points)
    return measure != "goodput" or any(shift and shift.change.mean for shift in shifts)


def _fate(result: PointResult) -> str:
    def share(count: int) -> str:
        return f" in {count} of {runs} seeds" * (count < runs)

    runs, has_limits = len(result.samples), any(sample.expect for sample in result.samples)
    if result.survived < runs:
        return f"the job dies{share(runs - result.survived)}"
    if result.met < runs:
        return f"the job survives, but misses `expect`{share(runs - result.met)}"
    return "the job survives" + " and meets `expect`" * has_limits


def _keys(constants: Iterable[ConstantResult]) -> str:
    return listed((each.constant.key for each in constants), "and")


def _lead(found: Sensitivity, shown: Iterable[str]) -> str:
    if not found.usual.samples:
        return "No constant was moved, since no run at the defaults finished."
    figures = []
    for measure in shown:
        title, unit = MEASURES[measure]
        (figure,) = spreads([found.usual.over_seeds(measure)], WRITERS[unit])
        figures.append(f"{title.lower()} {figure}")
    lead = f"At the defaults {_fate(found.usual)}" + f": {', '.join(figures)}" * bool(figures) + "."
    if not (moved := [each for each in found.constants if each.ends]):
        return f"{lead} No assumed constant is left to move."
    ranked = found.ranked()
    if deciding := [each for each in ranked if not found.verdict_holds(each)]:
        lead += f" That verdict does not hold: it depends on {_keys(deciding)}."
    else:
        lead += " That verdict holds at both ends of every range."
    if not found.usual.survived:
        return lead
    moving = [each for each in ranked if found.moves_answer(each)]
    beyond = "the seeds' noise" if found.seeds > 1 else f"{LEAST_CHANGE_OF_ONE_SEED:.0%}"
    return (
        f"{lead} Of {counted(len(moved), 'assumed constant')}, {len(moving) or 'none'} "
        f"move{'s' * (len(moving) < 2)} the figures beyond {beyond}"
        + (f": {_keys(moving)}." if moving else ".")
    )


def _change(found: Sensitivity, each: ConstantResult, end: End, measure: str) -> str:
    if (result := each.ends.get(end)) is None:
        return MISSING
    if shift := found.shift(result, measure):
        change = shift.change.mean
        text = f"{change:+,.0%}" if abs(change) >= 1 else f"{change:+.1%}"
        return ("0%" if abs(change) < 0.0005 else text) + "*" * shift.is_beyond_noise
    return "dies" if result.samples and not result.survived else MISSING


def _table(found: Sensitivity, shown: Iterable[str]) -> ResultTable:
    ranked = found.ranked()
    columns = {
        "Constant": [each.constant.key for each in ranked],
        "Default": [each.default for each in ranked],
        "Low / high": [" / ".join(e.value(end) or MISSING for end in ENDS) for e in ranked],
    }
    for measure in shown:
        columns[MEASURES[measure][0]] = [
            " / ".join(_change(found, each, end, measure) for end in ENDS) for each in ranked
        ]
    columns["Verdict"] = ["holds" if found.verdict_holds(each) else "changes" for each in ranked]
    return ResultTable(columns, 3)


def _tornado(found: Sensitivity, measure: str) -> Plot:
    series: dict[str, list[PlotPoint]] = {f"{end} end": [] for end in ENDS}
    for each in found.ranked([measure])[:_MOST_BARS]:
        for end in ENDS:
            result = each.ends.get(end)
            shift, label = result and found.shift(result, measure), ""
            if result and not found.holds(result):
                label = f"{each.value(end)}: {_fate(result).replace('`', '')}"
            elif shift and shift.is_beyond_noise:
                label = each.value(end) or ""
            change = shift.change if shift else interval([0.0])
            series[f"{end} end"].append(PlotPoint(each.constant.key, change, label))
    title = MEASURES[measure][0]
    noise = found.noise(measure) or 0
    return Plot(title, "", "Change from the defaults", series, "%", "tornado", band=noise)


def _notes(found: Sensitivity) -> Iterator[str]:
    if found.ranked() and found.usual.survived:
        yield "Each figure is the change at the low end and at the high end. " + (
            f"It is the mean of {found.seeds} seeds, each against its own run at the defaults. A "
            "star marks one whose interval leaves out zero, and that is over "
            f"{LEAST_CHANGE:.1%} and over the seeds' own deviation, which the charts shade."
            if found.seeds > 1
            else f"A star marks one over {LEAST_CHANGE_OF_ONE_SEED:.0%}, which may yet be chance: "
            "one seed shows no noise."
        )
    if same := [each for each in found.constants if each.ends and not found.has_effect(each)]:
        yield f"Moved, with no effect at all: {_keys(same)}."
    if given := [each for each in found.constants if each.is_given]:
        values = (f"{each.constant.key}={each.default}" for each in given)
        yield f"Given, and so not moved: {listed(values, 'and')}. `--set KEY=null` frees one."
    idle = defaultdict(list)
    for each in found.constants:
        if each.status == "idle" and found.usual.samples:
            idle[each.constant.need].append(each)
        yield from (f"{each.constant.key} cannot be {why}." for why in each.refused.values())
    for need, constants in idle.items():
        yield f"Not moved, for want of {need.value}: {_keys(constants)}."
