"""`twin.compare`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from twin.api.answer import Answer
from twin.api.arguments import Folder, Progress, Settings, hosted, items, plugged, written
from twin.scenario import Scenario
from twin.scenario.fabric.prices import load_prices
from twin.scenario.loader import Source
from twin.scenario.policies import Files
from twin.study import compare as study
from twin.study.brief.costs import Price, read_price
from twin.study.compare.arguments import Entrant
from twin.study.compare.brief import brief_of
from twin.study.compare.study import Comparison
from twin.telemetry.folder.writer import REPORT

if TYPE_CHECKING:
    from pandas import DataFrame


class CompareAnswer(Answer):
    _TABLES: ClassVar = {"rows": ""}

    rows: "DataFrame"
    """A row for each variant."""
    winners: dict[str, str | None]
    assumptions: dict[str, Any] | None
    folder: str

    def __init__(self, compared: Comparison, price: Price | None) -> None:
        brief = brief_of(compared, price)
        super().__init__(compared.facts, brief, brief.write(compared.folder / REPORT))
        self.result = compared


def compare(
    *scenarios: Scenario | Source | Iterable[Scenario | Source],
    transports: str | Iterable[str] = (),
    fabrics: str | Iterable[str] = (),
    seeds: int = 1,
    set: Settings | None = None,
    prices: Folder | None = None,
    gpu_hour_price: str | float | None = None,
    no_assumptions: bool = False,
    out: Folder | None = None,
    local: bool = False,
    ray: str | None = None,
    ray_wait: str | None = None,
    plugin: Files = (),
    progress: Progress | None = None,
) -> CompareAnswer:
    """Compare scenarios, or one scenario over transports and fabrics, as `twin compare` does."""
    price, each_one = read_price(gpu_hour_price), list[Scenario | Source]()
    for given in scenarios:
        is_one = isinstance(given, Scenario | str | os.PathLike | Mapping)
        each_one += [given] if is_one else given  # type: ignore[arg-type, list-item]
    sources = [written(each, set) for each in each_one]
    entrants = [
        Entrant(own.source, own.settings, _label(given, place))
        for place, (given, own) in enumerate(zip(each_one, sources, strict=True), 1)
    ]
    with plugged(plugin, *sources):
        variants = study.variants_among(entrants, items(transports), items(fabrics))
        with hosted(out, local, ray, ray_wait, progress) as hosting:
            price_list = load_prices(None if prices is None else Path(prices))
            compared = study.compare(variants, seeds, price_list, hosting, not no_assumptions)
    return CompareAnswer(compared, price)


def _label(given: Scenario | Source, place: int) -> str:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else f"scenario {place}"
