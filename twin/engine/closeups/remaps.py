"""Holds bundles still while NICs remap their QPs, as `twin/transport/mrc/remap.py` does.

The time turns on how many QPs a NIC has in the whole job, which no close-up's sample shows. So
close-ups run with no remaps, and the QPs of the NICs that are hit are listed here.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from twin.engine.closeups.samples import on_gpus
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.patterns import TrafficPattern
from twin.fabric.conditions import senders
from twin.faults.timeline import Transition
from twin.jit import NEVER
from twin.scenario.engine_config import EngineConfig
from workloads import Collective, Groups, Moe, Node, Program, Transfers
from workloads.program import Numbers
from workloads.transfers import ordinals

_MOST_LISTED = 4_000_000
"""An op with more connections at those NICs is taken to wait for the last QP of each."""

Mask = NDArray[np.bool_]


def _ends(node: Node, pattern: TrafficPattern, rows: Numbers, is_hit: Mask) -> Numbers:
    """The NIC, peer, lane and bundle of each connection in those rows at a NIC that is hit."""
    gpus = pattern.ranks["gpu"][rows].astype(np.int64)
    if isinstance(node, Transfers):
        first, second, lanes = on_gpus(node, gpus).pairs()
    else:
        assert isinstance(node, Collective | Moe)
        first, second, lanes = replace(node, groups=Groups(gpus.ravel(), gpus.shape[1])).pairs()
        row_of = np.zeros(len(is_hit), np.int64)
        row_of[gpus] = rows[:, None]
        rows = row_of[first]
    bundles = pattern.first_bundle + pattern.bundle_of_row[rows]
    ends = np.hstack([[first, second, lanes, bundles], [second, first, lanes, bundles]])
    own: Numbers = ends[:, is_hit[ends[0]]]
    return own


class Remaps:
    def __init__(self, config: EngineConfig, program: Program, built: BuiltModel) -> None:
        self._fabric, self._transport = config.fabric, config.transport
        self._nodes, self._built = program.nodes, built
        self._ops = [*{id(pattern): op for op, pattern in built.pattern_of_op.items()}.values()]
        gpus = config.fabric.gpus
        self._downs = np.zeros((gpus, config.fabric.planes), np.int32)
        self._has_carrier = self._downs == 0
        self._has_news = False
        self._began_ps, self._ends_ps = np.zeros((2, gpus), np.int64)
        """When each NIC's firmware last began from idle, and when it will be done."""
        self._connected_ps = np.zeros(len(built.model.jobs), np.int64)
        """When each job was launched on its QPs, or NEVER until then."""
        self.release_ps = NEVER
        """When the next bundle is free again."""

    def note(self, change: Transition) -> None:
        if change.effect == "down" and self._transport.has_remaps:
            ports = senders(self._fabric.topology, change)
            ports = ports[ports < self._downs.size]
            self._downs[np.divmod(ports, self._fabric.planes)] += 1 if change.begins else -1
            self._has_news |= len(ports) > 0

    def halt(self, job: int) -> None:
        model = self._built.model
        self._connected_ps[job] = NEVER
        model.bundles["held_ps"][model.bundles["job"] == job] = 0
        cohorts = self._built.cohort_of
        self._ends_ps[(cohorts >= 0) & (model.cohorts["job"][cohorts] == job)] = 0

    def launch(self, job: int, now_ps: int) -> None:
        self._connected_ps[job] = min(self._connected_ps[job], now_ps)

    def settle(self, now_ps: int) -> None:
        """Follow the transitions of an instant, before streams are retuned."""
        model = self._built.model
        if self._has_news:
            has_carrier, jobs = self._downs == 0, model.cohorts["job"][self._built.cohort_of]
            is_hit = (has_carrier != self._has_carrier).any(axis=1) & has_carrier.any(axis=1)
            self._has_carrier, self._has_news = has_carrier, False
            self._hold(is_hit & (self._connected_ps[jobs] < now_ps), now_ps)
        elif now_ps < self.release_ps:
            return
        held_ps = model.bundles["held_ps"]
        self.release_ps = int(held_ps[held_ps > now_ps].min(initial=NEVER))

    def _hit_ops(self, is_hit: Mask) -> Iterator[tuple[Node, TrafficPattern, Numbers]]:
        for op in self._ops:
            pattern = self._built.pattern_of_op[op]
            rows = np.flatnonzero(is_hit[pattern.ranks["gpu"]].any(axis=1))
            if pattern.connections and len(rows):
                yield self._nodes[op], pattern, rows

    def _hold(self, is_hit: Mask, now_ps: int) -> None:
        stripes, per_node = self._transport.qps_per_peer, self._fabric.gpus_per_node
        listed, wide = [np.zeros((4, 0), np.int64)], []
        qps = np.zeros(len(is_hit), np.int64)
        for node, pattern, rows in self._hit_ops(is_hit):
            ranks = pattern.ranks[rows]
            lanes_per_peer = max(1, 2 * int(ranks["channels"][0, 0]))  # each way
            if ranks["nic_out"].sum() * lanes_per_peer <= _MOST_LISTED:
                listed.append(_ends(node, pattern, rows, is_hit))
                continue
            hit_rows, places = np.nonzero(is_hit[ranks["gpu"]] & (ranks["nic_out"] > 0))
            own = ranks[hit_rows, places]
            np.maximum.at(qps, own["gpu"], stripes * lanes_per_peer * own["nic_out"])
            wide.append((own["gpu"], pattern.first_bundle + pattern.bundle_of_row[rows[hit_rows]]))
        ends = np.hstack(listed)
        nics, peers, lanes, bundles = ends[:, ends[0] // per_node != ends[1] // per_node]
        keys = (nics * len(is_hit) + peers) * (lanes.max(initial=0) + 1) + lanes
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        qps = np.maximum(qps, stripes * np.bincount(nics[firsts], minlength=len(qps)))

        is_idle = is_hit & (self._ends_ps <= now_ps)
        self._began_ps[is_idle] = now_ps
        turns, peer_turns = (stripes * (ordinals(x[firsts]) + 1)[places] for x in (nics, peers))
        self._hold_own(nics, bundles, turns, qps, now_ps)
        for wide_nics, wide_bundles in wide:
            self._hold_own(wide_nics, wide_bundles, qps[wide_nics], qps, now_ps)
        # A peer remaps only these QPs. It is taken to have as many in all as the NIC that was hit.
        peer_ps = self._transport.remap_ps(peer_turns, np.maximum(peer_turns, qps[nics]))
        np.maximum.at(
            self._built.model.bundles["held_ps"], bundles, (now_ps + peer_ps) * ~is_hit[peers]
        )

    def _hold_own(
        self, nics: Numbers, bundles: Numbers, turns: Numbers, qps: Numbers, now_ps: int
    ) -> None:
        """A QP whose turn has passed in a remap that is under way gets another in the next lap."""
        lap_ps = self._transport.remap_ps(qps[nics], qps[nics])
        turn_ps = self._began_ps[nics] + self._transport.remap_ps(turns, qps[nics])
        done_ps = turn_ps + ((now_ps - turn_ps) // lap_ps + 1) * lap_ps
        np.maximum.at(self._built.model.bundles["held_ps"], bundles, done_ps)
        np.maximum.at(self._ends_ps, nics, done_ps)
