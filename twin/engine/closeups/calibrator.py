"""The one close-up: a sample of an op goes through a script as packets and as flows."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from actors import Group
from twin.engine import observation
from twin.engine.closeups.experiment import Experiment, Round, Script, rounds_of
from twin.engine.closeups.fault_tracker import FaultTracker
from twin.engine.closeups.hosting import specs_for
from twin.engine.closeups.sites import Site
from twin.engine.flow.capacity.model import Connections, Values
from twin.engine.flow.shard import FlowShard
from twin.engine.packet.partition import Partition
from twin.engine.packet.shard import PacketShard
from twin.engine.protocol import EngineShard
from twin.engine.reports import Blocked, Full, QpFailure
from twin.engine.results import FineCounts
from twin.faults.timeline import OccurrenceId, Transition
from twin.jit import F64, NONE, table_of
from twin.scenario import Scenario
from workloads.program import Numbers


class Failure(NamedTuple):
    """What ended a round. Ranks are the run's, and times count from that end."""

    qp: QpFailure
    blockages: list[Blocked | Full]


class Measured(NamedTuple):
    """One stage in one round. Arrays have a value for each of its groups."""

    packets: Round
    ends_ps: Values
    """Infinite if the round ended first."""
    flow_ends_ps: Values
    """Had each group begun when its packets did. Infinite where the flow model never ends."""
    exposures: dict[OccurrenceId, Values]
    failure: Failure | None


class Twin(FlowShard):
    """The flow model of an experiment, which notes what its faults hit as the run's does."""

    def __init__(self, site: Site, experiment: Experiment, corrections: Values) -> None:
        """It has a correction for each stage and round. Of stages with one shape, the first's."""
        super().__init__(experiment.scenario.engine_config, experiment.program)
        model, self._stages = self.model, site.sample.stages
        model.corrections, model.logs_each_rank = table_of(F64, corrections.ravel()), True
        shapes, last = model.shapes[:], len(model.ops)
        shapes["corrections"], shapes["failure"] = corrections.shape[1], NONE
        shapes["round_packets"], shapes["streams"] = math.inf, 1
        for place, stage in reversed([*enumerate(self._stages)]):
            own, last = model.ops["shape"][last - len(stage.ops) : last], last - len(stage.ops)
            shapes["first_correction"][own] = place * corrections.shape[1]
        self._faults = FaultTracker(self.built, experiment.scenario.fabric.topology)

    def _apply(self, change: Transition) -> None:
        self._faults.note(change, self.capacity)
        super()._apply(change)

    def _change_capacities(self) -> Connections:
        self._faults.note_cuts(cuts := super()._change_capacities())
        self._faults.follow_routes(self.capacity)
        return cuts

    def exposures(self) -> Iterator[dict[OccurrenceId, Values]]:
        """Stage by stage."""
        flows = self.model.flows[:]
        groups = self.model.ranks["group"][self.model.bundles["first_rank"][flows["bundle"]]]
        bundles = flows["bundle"][np.lexsort((groups, flows["op"]))]
        faults = [*self._faults.all()][::-1]  # An occurrence's first counts.
        for own in np.split(bundles, np.cumsum([len(each.bundles) for each in self._stages])[:-1]):
            yield {each.occurrence: each.exposures.dense()[own] for each in faults}


def failure_of(site: Site, found: Round) -> Failure | None:
    if found.blockages:
        end_ps = found.start_ps + found.took_ps
        ports = [
            each._replace(since_ps=each.since_ps - end_ps) if isinstance(each, Blocked) else each
            for each in found.blockages
        ]
        return Failure(QpFailure(0, 0, 0, 0, 0, 0), ports)
    if qp := found.failure:
        rank, peer = site.scaled.real_gpus[np.searchsorted(site.scaled.gpus, qp[1:3])].tolist()
        return Failure(qp._replace(time_ps=0, rank=rank, peer=peer, count_at_once=1), [])
    return None


class Calibrator:
    """A snapshot holds neither its group nor what that runs."""

    group: Group[PacketShard]

    def __init__(self, scenario: Scenario, shares: Sequence[Partition]) -> None:
        self.scenario, self._shares = scenario, shares
        self.running: tuple[int, Iterator[None]] | None = None
        """The close-up that the actors still hold, so that it can go on."""

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name != "group"} | {
            "running": None
        }

    def packet_rounds(self, experiment: Experiment, script: Script) -> Iterator[Round]:
        self.running = None
        self.group.reload(*specs_for(experiment, self._shares))
        return rounds_of(self.group, experiment, script)

    def fine_counts(self) -> list[FineCounts]:
        """Of the latest close-up."""
        return observation.added_up(self.group.call(EngineShard.fine_counts))

    def measure(
        self, site: Site, script: Script, corrections: list[float], starts_ps: Numbers | None = None
    ) -> Iterator[list[Measured]]:
        """The stages of each round of a script. There are no rounds if its warm-up does not end."""
        scaled, experiment = site.scaled, site.experiment(starts_ps)
        changes, before = scaled.changes(script.changes), scaled.changes(script.before)
        script = script._replace(changes=changes, before=before)
        twin, packets = Twin(site, experiment, np.array(corrections)[:, None]), None
        for flows in rounds_of(twin, experiment, script, False):
            packets = packets or self.packet_rounds(experiment, script)
            if (found := next(packets, None)) is None:
                return
            spans_ps = (
                scaled.spans_ps(each.endings, experiment.program) for each in (found, flows)
            )
            stages: list[Measured] = []
            for own_ps, flow_ps, exposures in zip(*spans_ps, twin.exposures(), strict=True):
                with np.errstate(invalid="ignore"):
                    late_ps = np.nan_to_num(own_ps[0] - flow_ps[0], posinf=0, neginf=0)
                is_reached = not any(np.isinf(each.ends_ps).any() for each in stages)
                ends_ps = own_ps[1] if is_reached else flow_ps[1] + late_ps
                stages.append(
                    Measured(
                        found, ends_ps, flow_ps[1] + late_ps, exposures, failure_of(site, found)
                    )
                )
            yield stages
