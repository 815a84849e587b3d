"""A sample of an op on a fabric that has only the T0s and NICs that it needs.

Planes, T1s, rates, queues and the transport are the real ones, and so is which GPUs share a node or
a T0. Building the whole of a large fabric would take longer than the close-up, but is
needed where a connection's path depends on its ends' numbers, or the fabric is a graph.
"""

import math
import zlib
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from twin.engine.closeups.experiment import Experiment
from twin.engine.closeups.samples import on_gpus
from twin.engine.flow.capacity.model import pooled, sprays
from twin.engine.flow.patterns import rows_of
from twin.faults.timeline import Event, Transition
from twin.scenario import Scenario, Workload
from twin.topology.multiplane import Block, Multiplane
from twin.topology.selections import Selection
from workloads import Compute, Node, Program
from workloads.program import Numbers
from workloads.transfers import ordinals

_REST_RTTS = 20
_ENDLESS = 10**9


def _renumbered(gpus: Numbers, fabric: Multiplane) -> tuple[Numbers, int]:
    """New numbers for those GPUs, which are in order, and how many a T0 then has.

    A row has one NIC on each rail. Rows are renumbered as if there were only one rail.
    """
    rows, row_of = np.unique(gpus // fabric.rails, return_inverse=True)
    per_node = fabric.gpus_per_node // fabric.rails
    t0s, nodes = rows // fabric.gpus_per_t0, rows // per_node
    _, firsts, cell_of = np.unique(t0s + nodes, return_index=True, return_inverse=True)
    slots = ordinals(t0s[firsts])
    per_t0 = per_node * (int(slots.max()) + 1)
    new_t0s = np.unique(t0s, return_inverse=True)[1]
    new_rows = new_t0s * per_t0 + slots[cell_of] * per_node + ordinals(cell_of)
    return new_rows[row_of] * fabric.rails + gpus % fabric.rails, per_t0


def alone(scenario: Scenario, key: Hashable, steps: int | None) -> Scenario:
    """The scenario without its faults and jobs. Its seed comes from its own and the key, unless the
    seed decides the paths. Remaps turn on the real job's QPs, and are left to `remaps`."""
    update: dict[str, Any] = {
        "workload": Workload(steps=steps or _ENDLESS),
        "other_jobs": {},
        "faults": (),
        "transport": scenario.transport.without_remaps(),
    }
    if sprays(scenario.transport):
        update["seed"] = zlib.crc32(repr((scenario.seed, key)).encode())
    return scenario.model_copy(update=update)


def retimed(change: Transition, time_ps: int, begins: bool) -> Transition:
    """The transition at another time, as the one fault of a close-up."""
    event: Event = "fault" if begins else "repair"
    return replace(change, time_ps=time_ps, begins=begins, fault=0, event=event, detected=False)


class ScaledModel:
    def __init__(self, scenario: Scenario, sample: Node, key: Hashable, load: float = 1) -> None:
        """Build the model, with T0s that keep the share `load` of their uplinks."""
        self._real, rows = pooled(scenario.fabric.topology, scenario.transport), rows_of(sample)
        self.real_gpus = self.gpus = np.unique(rows)
        self.scenario = alone(scenario, key, 1)
        if self._real:
            fabric = scenario.fabric.model_copy(update=self._compacted(self._real, load))
            self.scenario = self.scenario.model_copy(update={"fabric": fabric})
        self.compact = pooled(self.scenario.fabric.topology, scenario.transport)
        """The model's own fabric, or None if it has the real one."""
        self.node = on_gpus(sample, self.gpus[np.searchsorted(self.real_gpus, rows)])
        self.program = Program.in_order([self.node])

    @property
    def experiment(self) -> Experiment:
        return Experiment(self.scenario, self.program)

    @property
    def has_fewer_uplinks(self) -> bool:
        return bool(self.compact and self._real and self.compact.uplinks < self._real.uplinks)

    def _compacted(self, real: Multiplane, load: float) -> dict[str, int]:
        self.gpus, per_t0 = _renumbered(self.real_gpus, real)
        first_rails = np.unique(real.leaf_of(self.real_gpus - self.real_gpus % real.rails))
        self._real_t0s = np.add.outer(first_rails, np.arange(real.rails)).ravel()
        # With a second T0, even an empty one, the round trip that the transport is tuned to stays.
        t0s = max(len(self._real_t0s), min(2, real.t0_per_plane))
        shape = {"gpus": t0s * per_t0, "gpus_per_t0": per_t0}
        if 0 < (uplinks := math.ceil(load * real.uplinks)) < real.uplinks:
            shape |= {"t1_per_plane": uplinks, "links_per_pair": 1}
        return shape

    def repeat(self, steps: int, spread_ps: float) -> None:
        """Make its round so many steps, each after a rest with that standard deviation."""
        rest_ps = round(max(4 * spread_ps, _REST_RTTS * self.scenario.base_rtt_ps))
        self.program = Program.in_order(
            [Compute(self.gpus, rest_ps, spread_ps / rest_ps), self.node]
        )
        self.scenario = self.scenario.model_copy(update={"workload": Workload(steps=steps)})

    def _selections(self, real: Selection) -> list[Selection]:
        if real.kind == "plane" or self._real is None or self.compact is None:
            return [real]
        if real.gpus:
            kept = self.gpus[
                (self.real_gpus >= real.gpus.start) & (self.real_gpus < real.gpus.stop)
            ]
            spans = [range(kept[0], kept[-1] + 1)] if len(kept) else []
            if real.kind == "nic_link":
                planes = range(real.axes[1][0], real.axes[1][-1] + 1)
                return [self.compact.nic_links(span, planes) for span in spans]
            return [self.compact.numbered("nic", span) for span in spans]
        kind, axes = self._real.block_of(real)
        if kind != "t0" and self.has_fewer_uplinks:  # One T1 becomes the first, and all stay all.
            place = 1 if kind == "t1" else 2
            t1s = range(self.compact.t1_per_plane if len(axes[place]) > 1 else 1)
            axes = (*axes[:place], t1s, *[range(1)] * (kind == "trunk"))
        if kind != "t1":
            plane, t0s, *rest = axes
            kept = np.flatnonzero((self._real_t0s >= t0s.start) & (self._real_t0s < t0s.stop))
            if not len(kept):
                return []
            axes = (plane, range(kept[0], kept[-1] + 1), *rest)
        return [self.compact.selection_of(Block(kind, axes))]

    def changes(self, real: Iterable[Transition], time_ps: int, begins: bool) -> list[Transition]:
        """What those transitions do here."""
        return [
            replace(retimed(change, time_ps, begins), selection=selection)
            for change in real
            for selection in self._selections(change.selection)
        ]
