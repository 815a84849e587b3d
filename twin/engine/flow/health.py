"""The state that faults leave the fabric in, as the flow model needs it.

A link that is dead or denied in either direction carries nothing, since answers return in the
plane of their data. What loss costs is left to the close-ups.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.scenario import Fabric, Selection, Transition
from workloads.program import Numbers

Shares = NDArray[np.float64]
_Index = tuple[slice, ...]
_NOWHERE = (slice(0, 0),)
_ALL = slice(None)


def kills(change: Transition) -> bool:
    return change.effect in ("down", "blackhole", "deny") or (
        change.effect == "loss" and change.value == 1
    )


def is_about_compute(change: Transition) -> bool:
    return change.selection.kind in ("gpu", "node") and change.effect in ("down", "slow")


def _span(axis: range) -> slice:
    return slice(axis.start, axis.stop)


class Health:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        trunks = (fabric.planes, fabric.t0_per_plane, fabric.t1_per_plane, fabric.links_per_pair)
        self._dead_ports = np.zeros((fabric.gpus, fabric.planes), np.int32)
        self._dead_trunks = np.zeros(trunks, np.int32)
        self.in_force: dict[tuple[int, ...], Transition] = {}
        self.refresh()

    def _links(self, selection: Selection) -> tuple[_Index, _Index]:
        """Its NIC ports, and its trunks."""
        spans, per_t0 = [_span(axis) for axis in selection.axes], self._fabric.gpus_per_t0
        if selection.kind == "trunk":
            return _NOWHERE, tuple(spans)
        if selection.kind == "t1":
            return _NOWHERE, (spans[0], _ALL, spans[1])
        if selection.kind == "t0":
            under = slice(spans[1].start * per_t0, spans[1].stop * per_t0)
            return (under, spans[0]), tuple(spans)
        if selection.kind == "plane":
            return (_ALL, spans[0]), (spans[0],)
        return (_span(selection.gpus(self._fabric)), *spans[1:]), _NOWHERE

    def shares_hit(self, change: Transition) -> tuple[Shares, Shares]:
        """Of each NIC's paths and each T0's, the live ones that a transition is about to strike."""
        fabric, (ports, trunks) = self._fabric, self._links(change.selection)
        nics, t0s = np.zeros(fabric.gpus), np.zeros(fabric.t0_per_plane)
        if change.effect == "slow" and is_about_compute(change):
            return nics, t0s
        if ports is not _NOWHERE:  # whatever else it strikes lies behind these
            nics[ports[0]] = (self._dead_ports[ports] == 0).sum(axis=1) / fabric.planes
        else:
            live = (self._dead_trunks[trunks] == 0).sum(axis=(0, 2, 3))
            t0s[trunks[1]] = live / (fabric.planes * fabric.uplinks)
        return nics, t0s

    def apply(self, change: Transition) -> None:
        """Call `refresh` after those of one instant."""
        if change.begins:
            self.in_force[change.key] = change
        else:
            del self.in_force[change.key]
        if kills(change):
            ports, trunks = self._links(change.selection)
            self._dead_ports[ports] += 1 if change.begins else -1
            self._dead_trunks[trunks] += 1 if change.begins else -1

    def refresh(self) -> None:
        fabric = self._fabric
        ports, trunks = (
            (dead == 0).astype(np.float32) for dead in (self._dead_ports, self._dead_trunks)
        )
        self.gpu_speeds, self.has_nvlink = np.ones(fabric.gpus), np.ones(fabric.gpus, bool)
        for change in self.in_force.values():
            if is_about_compute(change):
                gpus = _span(change.selection.gpus(fabric))
                self.gpu_speeds[gpus] *= change.value
                self.has_nvlink[gpus] &= change.effect != "down"
            elif change.effect == "slow":
                for speeds, where in zip(
                    (ports, trunks), self._links(change.selection), strict=True
                ):
                    speeds[where] *= change.value
        self.ports: NDArray[Any] = ports
        """By GPU and plane: the share of its rate that the NIC's link has."""
        to_t1s = trunks.sum(axis=3)
        self._reaches = to_t1s > 0
        others = to_t1s.sum(axis=1, keepdims=True) - to_t1s
        self.uplinks: NDArray[Any] = np.minimum(to_t1s, others).sum(axis=2, dtype=float).T
        """By T0 and plane: how many uplinks' worth lead on to another T0."""

    def _thin_t0s(self) -> Numbers:
        """Of two T0s that have uplinks in a plane but no T1 in common, one is among these."""
        reached = self._reaches.sum(axis=2)
        is_thin = (reached > 0) & (reached <= self._fabric.t1_per_plane / 2)
        return np.flatnonzero(is_thin.any(axis=0))

    def far_ports(self) -> NDArray[Any]:
        """As `ports`, for traffic that leaves the T0."""
        fabric = self._fabric
        if fabric.t0_per_plane == 1:
            return self.ports
        most = self.uplinks * (fabric.uplink_rate_bps / fabric.link_rate_bps)
        most[most >= 1] = math.inf
        far: NDArray[Any] = np.minimum(
            self.ports, most.repeat(fabric.gpus_per_t0, 0)[: fabric.gpus]
        )
        return far

    def impaired(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """The GPUs that have less than a NIC's rate to some other, and those that may have none.

        Every such pair has one of them in it.
        """
        fabric, far = self._fabric, self.far_ports()
        is_thin = np.isin(np.arange(fabric.gpus) // fabric.gpus_per_t0, self._thin_t0s())
        if not is_thin.any() and far.min() == 1:
            return is_thin, is_thin
        is_cut = is_thin | (2 * (far > 0).sum(axis=1) <= fabric.planes)
        has_whole_plane = bool((far > 0).all(axis=0).any()) and not is_thin.any()
        return is_thin | (far < 1).any(axis=1), is_cut & (not has_whole_plane)

    def paces(self, first: Numbers, second: Numbers) -> Shares:
        """The share of a NIC's rate that each pair of GPUs has in common."""
        t0s = first // self._fabric.gpus_per_t0, second // self._fabric.gpus_per_t0
        far, is_near = self.far_ports(), (t0s[0] == t0s[1])[:, None]
        common = np.minimum(far[first], far[second])
        thin = self._thin_t0s()
        doubted = np.flatnonzero(np.isin(t0s[0], thin) | np.isin(t0s[1], thin))
        pairs, which = np.unique(t0s[0][doubted] << 32 | t0s[1][doubted], return_inverse=True)
        meets = (self._reaches[:, pairs >> 32] & self._reaches[:, pairs & 0xFFFFFFFF]).any(axis=2)
        common[doubted] *= meets.T[which]
        near = np.minimum(self.ports[first], self.ports[second])
        paces: Shares = np.where(is_near, near, common).mean(axis=1, dtype=float)
        return paces
