"""Counts the flow model's bytes and data packets, and the losses charged to each fault."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.capacity.model import CapacityModel
from twin.engine.flow.port_stats import PortStatsEstimator
from twin.engine.flow.state import MOVING, Model
from twin.engine.reports import Counters
from twin.engine.results import FaultLosses
from twin.faults.timeline import Transition


class FlowCounters:
    """Reading the counters changes nothing, so they do not depend on when they are read."""

    def __init__(self, model: Model, port_stats: PortStatsEstimator) -> None:
        self._model, self._port_stats = model, port_stats
        self._plane_bytes = np.zeros(model.network.planes)
        """Bytes delivered by each plane, up to the latest transition."""
        self._plane_shares = np.full(model.network.planes, 1 / model.network.planes)
        self._lost_before: Counter[Any] = Counter()
        """Packets lost by each occurrence, up to the latest transition."""
        self.lost: Counter[Any] = Counter()
        self._fault_losses: dict[tuple[int, ...], FaultLosses] = {}

    def _moving(self, now_ps: int) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """The streams, and how much of each is done."""
        streams = self._model.streams[self._model.streams["state"] == MOVING]
        left = streams["left"] - streams["rate"] * (now_ps - streams["updated_ps"])
        return streams, 1 - np.maximum(left, 0)

    def _by_plane(self, now_ps: int) -> NDArray[np.float64]:
        streams, done = self._moving(now_ps)
        since = (
            self._model.delivered_bytes + done @ streams["fabric_bytes"] - self._plane_bytes.sum()
        )
        planes: NDArray[np.float64] = self._plane_bytes + max(since, 0) * self._plane_shares
        return planes

    def split_planes_by(self, capacity: CapacityModel) -> None:
        """From now on, bytes are shared as the job's capacity is."""
        self._plane_bytes = self._by_plane(self._model.now_ps)
        capacities = capacity.far_ports()[self._model.members[:]].sum(axis=0, dtype=float)
        if capacities.any():
            self._plane_shares = capacities / capacities.sum()

    def add_losses(self, losses: Iterable[tuple[Transition, float, int]], are_final: bool) -> None:
        """Losses that are not final will be given again, and larger."""
        fresh: Counter[Any] = Counter()
        for change, lost, last_ps in losses:
            occurrence = change.key.occurrence
            fresh[occurrence] += lost  # type: ignore[assignment]
            more = round(self._lost_before[occurrence] + fresh[occurrence]) - self.lost[occurrence]
            if more > 0:
                held = self._fault_losses.get(occurrence, FaultLosses(occurrence, 0, 0))
                self._fault_losses[occurrence] = FaultLosses(
                    occurrence, held.lost + more, max(held.last_lost_ps, last_ps)
                )
                self.lost[occurrence] += more
                self._port_stats.add_losses(change, more)
        if are_final:
            self._lost_before.update(fresh)

    def take_fault_losses(self) -> list[FaultLosses]:
        fault_losses, self._fault_losses = list(self._fault_losses.values()), {}
        return fault_losses

    def packets_by_shape(self, now_ps: int) -> NDArray[np.float64]:
        model, (streams, done) = self._model, self._moving(now_ps)
        flows, packets = model.flows[streams["flow"]], np.array(model.shapes["packets"])
        sent = done * streams["packets"] * model.bundles["connections"][flows["bundle"]]
        np.add.at(packets, model.ops["shape"][flows["op"]], sent)
        return packets

    def counters(self, now_ps: int) -> Counters:
        streams, done = self._moving(now_ps)
        bounds = np.round(np.cumsum(self._by_plane(now_ps))).astype(np.int64)
        packets = round(self.packets_by_shape(now_ps).sum())
        return Counters(
            posted_bytes=int(bounds[-1]) + round((1 - done) @ streams["fabric_bytes"]),
            plane_bytes=Counter(dict(enumerate(np.diff(bounds, prepend=0).tolist()))),
            events=Counter(data=packets, placed=packets),
        )
