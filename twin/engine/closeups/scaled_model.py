"""A sample of an op on a fabric that has only the T0s and NICs that it needs.

Planes, T1s, rates, queues and the transport are the real ones, and so is which GPUs share a node or
a T0. Building the whole of a large fabric would take longer than the close-up, but is
needed where a connection's path depends on its ends' numbers, or the fabric is a graph.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.closeups.experiment import Experiment
from twin.engine.closeups.samples import on_gpus
from twin.engine.flow.capacity.model import pooled
from twin.engine.flow.patterns import rows_of
from twin.engine.packet.ranks.state import OP_ENDED, TRANSFER_ENDED
from twin.faults.timeline import Transition
from twin.scenario import Scenario, Workload
from twin.topology.multiplane import Block, Multiplane
from twin.topology.selections import Selection
from workloads import Compute, Node, Program, Transfers
from workloads.program import Numbers
from workloads.transfers import ordinals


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


def _span_ps(node: Node, endings: NDArray[Any]) -> NDArray[np.float64]:
    rows, own = rows_of(node), endings[endings["kind"] == OP_ENDED]
    times_ps = np.full((2, rows.max() + 1), math.inf)
    times_ps[:, own["rank"]] = own["start_ps"], own["end_ps"]
    if not isinstance(node, Transfers):
        return np.asarray(times_ps[:, rows].max(axis=2))
    own = endings[endings["kind"] == TRANSFER_ENDED]
    ends_ps = np.where(node.sizes_bytes, math.inf, 0)
    ends_ps[own["item"]] = own["end_ps"]
    return np.array([times_ps[0, node.sources], ends_ps])


class ScaledModel:
    def __init__(self, scenario: Scenario, stages: Sequence[Sequence[Node]], load: float) -> None:
        """Build the model, with T0s that keep the share `load` of their uplinks. Remaps turn on the
        real job's QPs, and are left to `remaps`."""
        self._real = pooled(scenario.fabric.topology, scenario.transport)
        gpus = [rows_of(node).ravel() for nodes in stages for node in nodes]
        self.real_gpus = self.gpus = np.unique(np.concatenate(gpus))
        update: dict[str, Any] = {
            "workload": Workload(steps=1, timeout_ps=scenario.workload.timeout_ps),
            "other_jobs": {},
            "faults": (),
            "transport": scenario.transport.without_remaps(),
        }
        if self._real:
            update["fabric"] = scenario.fabric.model_copy(update=self._compacted(self._real, load))
        self.scenario = scenario.model_copy(update=update)
        self.compact = pooled(self.scenario.fabric.topology, scenario.transport)
        self._t1s: dict[int, int] = {}
        self.uplinks = self.compact.uplinks if self.compact else None
        self._stages = [[self._placed(node, len(nodes)) for node in nodes] for nodes in stages]

    def _placed(self, node: Node, count: int) -> Node:
        placed = on_gpus(node, self.gpus[np.searchsorted(self.real_gpus, rows_of(node))], count)
        return replace(placed, name="flows") if isinstance(placed, Transfers) else placed

    def experiment(self, rests_ps: Numbers, jitter: float) -> Experiment:
        """Each GPU computes for its time, and then joins the ops."""
        rests = [
            Compute(self.gpus[rests_ps == each], each, jitter)
            for each in np.unique(rests_ps).tolist()
        ]
        return Experiment(self.scenario, Program.in_stages([rests, *self._stages]))

    def alone_and_beside(self, rest_ps: int) -> tuple[Experiment, Experiment]:
        """The first stage by itself, and then while a second job repeats the other."""
        own, other = self._stages
        rest = Compute(np.unique(np.concatenate([each.ranks() for each in own])), rest_ps, 0.0)
        programs = Program.in_stages([[rest], own]), Program.in_stages([other])
        both = self.scenario.model_copy(update={"other_jobs": {"other": Workload()}})
        return Experiment(self.scenario, programs[0]), Experiment(
            both, Program.side_by_side(programs)
        )

    def spans_ps(
        self, endings: NDArray[Any], program: Program, stages: int | None = None
    ) -> list[NDArray[np.float64]]:
        """For each stage, when each group's last rank began, and when it ended, or infinity."""
        return [
            np.hstack(
                [
                    _span_ps(node, endings[endings["op"] == program.nodes.index(node)])
                    for node in nodes
                ]
            )
            for nodes in self._stages[:stages]
        ]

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
        if kind != "t0" and self.compact.uplinks < self._real.uplinks:
            # Single T1s are numbered in the order of their faults, and all stay all.
            place = 1 if kind == "t1" else 2
            t1s = range(self.compact.t1_per_plane)
            if len(axes[place]) == 1:
                own = self._t1s.setdefault(axes[place][0], len(self._t1s)) % len(t1s)
                t1s = t1s[own : own + 1]
            axes = (*axes[:place], t1s, *[range(1)] * (kind == "trunk"))
        if kind != "t1":
            plane, t0s, *rest = axes
            kept = np.flatnonzero((self._real_t0s >= t0s.start) & (self._real_t0s < t0s.stop))
            if not len(kept):
                return []
            axes = (plane, range(kept[0], kept[-1] + 1), *rest)
        return [self.compact.selection_of(Block(kind, axes))]

    def changes(self, real: Iterable[Transition]) -> list[Transition]:
        """What those transitions do here."""
        return [
            replace(change, selection=selection)
            for change in real
            for selection in self._selections(change.selection)
        ]
