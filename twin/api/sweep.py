"""`twin.sweep`."""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from twin.api.answer import Answer
from twin.api.arguments import Folder, Progress, Settings, hosted, plugged, written
from twin.errors import OptionError
from twin.scenario import Scenario
from twin.scenario.loader import Source
from twin.scenario.policies import Files
from twin.study import sweep as study
from twin.study.batch.folder import StudyResult
from twin.study.sweep.brief import brief_of
from twin.study.sweep.grid import Axes, checked_axes, split_values
from twin.study.sweep.results import PointResult
from twin.telemetry.folder.writer import REPORT

if TYPE_CHECKING:
    from pandas import DataFrame

Vary = Mapping[str, str | Iterable[object]] | str | Iterable[str]


class SweepAnswer(Answer):
    _TABLES: ClassVar = {"rows": "", "constants": "key status value"}

    rows: "DataFrame"
    """A row for each point. A sweep of assumptions has `constants` in its place."""
    constants: "DataFrame"
    errors: list[str]
    folder: str

    def __init__(
        self,
        facts: Mapping[str, Any],
        swept: StudyResult[PointResult],
        values: Mapping[str, Mapping[str, object]],
    ) -> None:
        super().__init__(facts, brief_of(swept), swept.folder / REPORT)
        self.result, self._given = swept, values

    def _value(self, key: str) -> Any:
        """The varied keys' values are as they were given, so that numbers sort and plot as such."""
        value = super()._value(key)
        for column, given in self._given.items() if key == "rows" else ():
            value[column] = [given[text] for text in value[column]]
        return value


def sweep(
    scenario: Scenario | Source,
    vary: Vary = (),
    *,
    assumptions: bool = False,
    seeds: int = 3,
    set: Settings | None = None,
    out: Folder | None = None,
    local: bool = False,
    ray: str | None = None,
    ray_wait: str | None = None,
    plugin: Files = (),
    progress: Progress | None = None,
) -> SweepAnswer:
    """Run a scenario over settings and seeds, as `twin sweep` does.

    `vary` is like `{"transport.evs": [32, 64]}`, or the flag's own text.
    """
    if assumptions and vary:
        raise OptionError(
            "--assumptions cannot go with --vary: it moves one constant at a time from one "
            "scenario; give that scenario's values with --set"
        )
    (axes, values), own = _axes(vary), written(scenario, set)
    # A key that is varied takes the place of what `twin.load` set it to.
    settings = {k: v for k, v in own.settings.items() if k not in axes or k in (set or {})}
    facts: dict[str, Any]
    with plugged(plugin, own), hosted(out, local, ray, ray_wait, progress) as hosting:
        if assumptions:
            found, swept = study.sweep_assumptions(own.source, settings, seeds, hosting)
            facts = found.facts()
        else:
            swept = study.sweep(own.source, settings, axes, seeds, hosting)
            facts = {"rows": [each.row() for each in swept.rows]}
    facts |= {"calibration": swept.calibration.facts(), "errors": swept.findings.problems}
    return SweepAnswer(facts | {"folder": str(swept.folder)}, swept, values)


def _axes(vary: Vary) -> tuple[Axes, dict[str, dict[str, object]]]:
    """Also returns the value that each text stands for, by key."""
    if not isinstance(vary, Mapping):
        return study.read_axes([vary] if isinstance(vary, str) else list(vary)), {}
    given = {key: _values(key, values) for key, values in vary.items()}
    axes = checked_axes((key, list(map(_text, values))) for key, values in given.items())
    return axes, {key: dict(zip(axes[key], given[key], strict=True)) for key in axes}


def _values(key: str, values: str | Iterable[object]) -> list[object]:
    if not isinstance(values, Iterable):
        raise OptionError(f"vary needs a list of values for {key}, not {values!r}")
    items = split_values(values) if isinstance(values, str) else values
    return [each.item() if isinstance(each, np.generic) else each for each in items]


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
