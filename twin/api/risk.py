"""`twin.risk`."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from twin.api.answer import Answer
from twin.api.arguments import Folder, Progress, Settings, hosted, loaded
from twin.scenario import Scenario
from twin.scenario.loader import Source
from twin.scenario.policies import Files
from twin.study import risk as study
from twin.study.brief.costs import Price, read_price
from twin.study.risk.answer import Risk
from twin.study.risk.brief import brief_of
from twin.telemetry.folder.writer import REPORT

if TYPE_CHECKING:
    from pandas import DataFrame


_GROUP = "element count because_of per_year failure"
_COST = "lost_gpu_hours lost_gpu_hours_low lost_gpu_hours_high slowdown stall_s settled"


class RiskAnswer(Answer):
    _TABLES: ClassVar = {
        "fatal": f"target {_GROUP} when_healthy",
        "costly": f"target {_GROUP} {_COST}",
        "fatal_optics": f"links {_GROUP} when_healthy",
        "costly_optics": f"links {_GROUP} {_COST}",
        "repairs": "target no_longer_fatal kills_per_year spared_gpu_hours is_blocking",
        "in_force": "kind target",
    }

    fatal: "DataFrame"
    costly: "DataFrame"
    fatal_optics: "DataFrame"
    costly_optics: "DataFrame"
    repairs: "DataFrame"
    in_force: "DataFrame"
    too_close_to_call: bool
    fails_today: str | None
    caveats: list[str]
    folder: str

    def __init__(self, found: Risk, scenario: Scenario, price: Price | None) -> None:
        brief = brief_of(found, scenario, price)
        super().__init__(found.facts(), brief, brief.write(found.folder / REPORT))
        self.result = found


def risk(
    scenario: Scenario | Source,
    *,
    repair_in: str = "1h",
    groups: int | None = None,
    seeds: int = 2,
    rates: Folder | None = None,
    set: Settings | None = None,
    gpu_hour_price: str | float | None = None,
    out: Folder | None = None,
    local: bool = False,
    ray: str | None = None,
    ray_wait: str | None = None,
    plugin: Files = (),
    progress: Progress | None = None,
) -> RiskAnswer:
    """List the single failures that would now kill the job or cost most, as `twin risk` does."""
    price, today = read_price(gpu_hour_price), loaded(scenario, set, plugin)
    with hosted(out, local, ray, ray_wait, progress) as hosting:
        file = None if rates is None else Path(rates)
        found = study.risk(today, hosting, repair_in, groups, seeds, file)
    return RiskAnswer(found, today, price)
