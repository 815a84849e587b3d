"""Moves each assumed constant that a scenario uses to the ends of its range, one at a time."""

from collections.abc import Mapping

from twin.scenario import load
from twin.scenario.constants import ENDS
from twin.scenario.loader import Source, as_written
from twin.study.assumptions.dependence import CSV
from twin.study.assumptions.moves import Movable, Move, Use
from twin.study.assumptions.needs import needs_met
from twin.study.batch.folder import StudyResult, fingerprint
from twin.study.batch.runner import Hosting, seeded, studying
from twin.study.sweep.grid import GridPoint
from twin.study.sweep.results import PointResult
from twin.study.sweep.sensitivity import ConstantResult, Sensitivity
from twin.study.sweep.study import measure_points, refuse_too_many
from twin.study.sweep.tornado import findings_of


def sweep_assumptions(
    source: Source, settings: Mapping[str, object], seeds: int, hosting: Hosting
) -> tuple[Sensitivity, StudyResult[PointResult]]:
    scenario = load(source, settings)
    movable = Movable(
        scenario, as_written(source, settings), lambda keys: load(source, _after(settings, keys))
    )
    seeded(scenario, seeds)
    refuse_too_many(most := seeds * (1 + len(ENDS) * len(movable.defaults)))
    hosting.require_room(scenario)
    parts = [fingerprint(scenario), "assumptions"]
    with studying(hosting, "sweep", scenario.name, parts, 2 * most) as runner:
        usual = PointResult(GridPoint(dict.fromkeys(_COLUMNS, ""), scenario, "the defaults"))
        measure_points(runner, [usual], seeds)
        needs = needs_met(scenario, (sample.measured for sample in usual.samples))
        constants = [
            _planned(movable, use, use.constant.need in needs and bool(usual.samples))
            for use in movable.defaults
        ]
        moved = [point for each in constants for point in each.ends.values()]
        measure_points(runner, moved, seeds)
        found, folder = Sensitivity(usual, constants, seeds), runner.folder
        folder.write_csv(CSV, [found.row_of(each) for each in constants])
        folder.write_csv("sweep.csv", [found.point_row(each) for each in (usual, *moved)])
        folder.write_csv("runs.csv", [row for each in (usual, *moved) for row in each.run_rows()])
        return found, folder.report([usual, *moved], findings_of(found), scenario)


_COLUMNS = ("key", "end", "value")


def _after(settings: Mapping[str, object], keys: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in settings.items() if key not in keys} | dict(keys)


def _planned(movable: Movable, use: Use, can_act: bool) -> ConstantResult:
    result = ConstantResult(use.constant, movable.defaults[use], movable.is_given(use))
    for move in (Move(use, end) for end in ENDS if can_act):
        if (value := movable.value(move)) is not None:
            scenario, refused = movable.moved([move])
            if refused:
                result.refused[move.end] = f"{value}, as {refused[move]}"
            else:
                values = dict(zip(_COLUMNS, (use.constant.key, move.end, value), strict=True))
                point = GridPoint(values, scenario, f"{use.constant.key}={value}")
                result.ends[move.end] = PointResult(point)
    return result
