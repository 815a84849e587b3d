"""`twin.whatif`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from twin.api.answer import Answer, frame
from twin.api.arguments import Folder, Progress, Settings, hosted, items, loaded
from twin.scenario import Scenario
from twin.scenario.loader import Source
from twin.scenario.policies import Files
from twin.study import whatif as study
from twin.study.brief.costs import Price, read_price
from twin.study.whatif.answer import PLAN_COLUMNS, WhatIf
from twin.study.whatif.brief import brief_of
from twin.telemetry.folder.writer import REPORT

if TYPE_CHECKING:
    from pandas import DataFrame


_VERDICT = "evict drain reboot slowdown lost_gpu_hours failure unsure simulated"


class WhatIfAnswer(Answer):
    _TABLES: ClassVar = {
        "waves": f"wave start_s takes_s {_VERDICT}",
        "batches": _VERDICT,
        "not_even_alone": _VERDICT,
        "in_force": "kind target",
    }

    go: bool
    slowdown: dict[str, float] | None
    lost_gpu_hours: float | None
    limit: float
    failure: str | None
    total: dict[str, float]
    waves: "DataFrame"
    batches: "DataFrame"
    not_even_alone: "DataFrame"
    in_force: "DataFrame"
    folder: str

    def __init__(self, found: WhatIf, price: Price | None) -> None:
        brief = brief_of(found, price)
        super().__init__(found.facts(), brief, brief.write(found.folder / REPORT))
        self.result = found

    @property
    def plan(self) -> "DataFrame":
        """As plan.csv, with a row for each target."""
        return frame(self.result.plan_rows(), PLAN_COLUMNS)


def whatif(
    scenario: Scenario | Source,
    reboot: str | Iterable[str] = (),
    *,
    for_: str,
    drain: str | Iterable[str] = (),
    max_slowdown: str | float | None = None,
    seeds: int = 5,
    set: Settings | None = None,
    gpu_hour_price: str | float | None = None,
    out: Folder | None = None,
    local: bool = False,
    ray: str | None = None,
    ray_wait: str | None = None,
    plugin: Files = (),
    progress: Progress | None = None,
) -> WhatIfAnswer:
    """Say whether reboots or drains may go ahead, or plan them in waves, as `twin whatif` does."""
    price, today = read_price(gpu_hour_price), loaded(scenario, set, plugin)
    limit = None if max_slowdown is None else str(max_slowdown)
    with hosted(out, local, ray, ray_wait, progress) as hosting:
        found = study.whatif(today, items(reboot), for_, limit, seeds, hosting, items(drain))
    return WhatIfAnswer(found, price)
