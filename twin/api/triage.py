"""`twin.triage`."""

from typing import TYPE_CHECKING, Any, ClassVar

from twin.api.answer import Answer, frame
from twin.api.arguments import Folder, Progress, Settings, hosted, loaded
from twin.scenario import Scenario
from twin.scenario.loader import Source
from twin.scenario.policies import Files
from twin.study import triage as study
from twin.study.brief.costs import Price, read_price
from twin.study.triage.answer import Triage
from twin.study.triage.brief import brief_of
from twin.study.triage.study import DEFAULT_REPAIR
from twin.telemetry.folder.writer import REPORT

if TYPE_CHECKING:
    from pandas import DataFrame


class TriageAnswer(Answer):
    _TABLES: ClassVar = {"flips": "repair_in_s sooner later", "in_force": "kind target"}

    target: str
    best: str
    options: dict[str, dict[str, Any] | None]
    """By choice, with None for one that cannot be done. `costs` has them as a table."""
    impossible: dict[str, str]
    too_close_to_call: bool
    masked_by: list[str]
    fails_anyway: bool
    as_good: list[str]
    repair_in_s: float
    flips_at_s: float | None
    flips: "DataFrame"
    in_force: "DataFrame"
    notes: list[str]
    folder: str

    def __init__(self, found: Triage, price: Price | None) -> None:
        brief = brief_of(found, price)
        super().__init__(found.facts(), brief, brief.write(found.folder / REPORT))
        self.result = found

    @property
    def costs(self) -> "DataFrame":
        """A row for each choice that can be done."""
        rows = [{"choice": name} | own for name, own in self.facts()["options"].items() if own]
        return frame(rows).set_index("choice")

    @property
    def by_repair_time(self) -> "DataFrame":
        """Each choice's GPU-hours, by the seconds until the repair."""
        rows = [
            {"repair_in_s": time_s} | {str(choice): hours for choice, hours in costs.items()}
            for time_s, costs in self.result.by_repair_time
        ]
        return frame(rows).set_index("repair_in_s")


def triage(
    scenario: Scenario | Source,
    target: str,
    repair_in: str = DEFAULT_REPAIR,
    *,
    last_checkpoint: str | None = None,
    rates: Folder | None = None,
    seeds: int = 5,
    set: Settings | None = None,
    gpu_hour_price: str | float | None = None,
    out: Folder | None = None,
    local: bool = False,
    ray: str | None = None,
    ray_wait: str | None = None,
    plugin: Files = (),
    progress: Progress | None = None,
) -> TriageAnswer:
    """Price keeping, draining and evicting a degraded part, as `twin triage` does."""
    price, today = read_price(gpu_hour_price), loaded(scenario, set, plugin)
    with hosted(out, local, ray, ray_wait, progress) as hosting:
        found = study.triage(today, target, repair_in, last_checkpoint, rates, seeds, hosting)
    return TriageAnswer(found, price)
