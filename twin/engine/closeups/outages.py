"""Follows the bundles that have data and no path, until their repair or their QP's failure."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from twin.engine.closeups.calibrator import Calibrator
from twin.engine.closeups.findings import OutageResponse
from twin.engine.flow.capacity.model import CapacityModel, Connections, kills
from twin.engine.flow.state import DIRECT, MOVING, NODE_TREE, RING, TREE, Model
from twin.engine.reports import QpFailure
from twin.faults.timeline import Transition
from twin.jit import NEVER, NONE


class _Case(NamedTuple):
    """A job's oldest outage, whose close-ups stand for its others."""

    bundle: int
    since_ps: int
    pair: tuple[int, int, int]
    """The two NICs, and the lane."""
    size_bytes: float
    causes: list[Transition]
    is_busy: bool
    unrepaired: OutageResponse


class Outages:
    def __init__(self, model: Model, calibrator: Calibrator) -> None:
        self._model, self._calibrator = model, calibrator
        self._cuts = Connections(*np.zeros((4, 0), np.int64))
        self._cases: dict[int, _Case] = {}
        self._doomed: set[int] = set()
        """Jobs whose repair came after their last retry."""
        self.counts: Counter[str] = Counter()
        self.losses: list[tuple[Transition, float, int]] = []
        """The losses not yet counted: the cause, the packets, and when the last was lost."""

    def _cuts_in_a_ring(self, bundle: int) -> float:
        """The mean number of cut connections in those of the bundle's rings that have any."""
        model, sources = self._model, self._cuts.sources[self._cuts.bundles == bundle]
        first, count = model.bundles["first_rank"][bundle], model.bundles["ranks"][bundle]
        ranks = model.ranks[first : first + count]
        return len(sources) / max(1, len(np.unique(ranks["group"][np.isin(ranks["gpu"], sources)])))

    def _size_bytes(self, bundle: int) -> float:
        """What a connection can have waiting, in full packets: one phase of a direct op, and in a
        ring a lap's worth, which the pairs of connections that are cut share.
        """
        model, flows = self._model, np.flatnonzero(self._model.flows["bundle"] == bundle)
        if (transfer := model.flows["transfer"][flows[0]]) != NONE:
            return float(model.transfers["payload_bytes"][transfer])
        ops = model.ops[model.flows["op"][flows]]
        laps = np.ceil(ops["hops"] / ops["group_size"])
        parts = np.where(ops["kind"] == DIRECT, ops["hops"], laps)
        parts = parts * np.where(ops["kind"] == RING, max(1, self._cuts_in_a_ring(bundle) / 2), 1)
        mtu_bytes = model.network.packet_bytes - model.network.overhead_bytes
        return float((ops["packets"] / parts).mean()) * mtu_bytes

    def _sending_share(self, bundle: int) -> float:
        """The share of a bundle's cut connections that have data. Nothing comes down a tree until
        all has gone up, and a rank that is cut off in an earlier op never gets to this one."""
        model = self._model
        flows = model.flows[model.flows["bundle"] == bundle]
        is_tree = np.isin(model.ops["kind"][flows["op"]], (TREE, NODE_TREE)).all()
        return 0.5 if is_tree or flows["arrived"].any() else 1.0

    def _open(self, bundle: int, capacity: CapacityModel, fault_ps: int) -> _Case:
        cut, since_ps = (
            int((self._cuts.bundles == bundle).argmax()),
            self._model.bundles["blocked_ps"][bundle],
        )
        pair = (
            int(self._cuts.sources[cut]),
            int(self._cuts.destinations[cut]),
            int(self._cuts.lanes[cut]),
        )
        causes = [change for change in capacity.in_force.values() if kills(change)]
        setting = pair, self._size_bytes(bundle), causes, bool(0 < fault_ps == since_ps)
        return _Case(bundle, int(since_ps), *setting, self._calibrator.outage(*setting, None))

    def review(self, capacity: CapacityModel, fault_ps: int) -> None:
        """Note which bundles are blocked now. `fault_ps` is the time of the latest transition."""
        bundles, jobs = self._model.bundles, self._model.jobs
        blocked = np.flatnonzero(bundles["blocked_ps"] < NEVER)
        blocked = blocked[np.argsort(bundles["blocked_ps"][blocked], kind="stable")]
        self._model.is_newly_blocked, jobs["blocked_ps"] = False, NEVER
        numbers, firsts = np.unique(bundles["job"][blocked], return_index=True)
        for job, bundle in zip(numbers.tolist(), blocked[firsts].tolist(), strict=True):
            if job not in self._cases:
                self._cases[job] = self._open(bundle, capacity, fault_ps)
            jobs["blocked_ps"][job] = self._cases[job].since_ps

    def _count(self, case: _Case, lasts_ps: int | None, bundles: Any) -> None:
        """A connection that several bundles share counts for the first."""
        cuts, counts = self._cuts, Counter[str]()
        is_theirs = np.isin(cuts.bundles, bundles)
        firsts = np.unique((cuts.sources << 32 | cuts.destinations)[is_theirs], return_index=True)[
            1
        ]
        owners, connections = np.unique(cuts.bundles[is_theirs][firsts], return_counts=True)
        for bundle, count in zip(owners.tolist(), connections.tolist(), strict=True):
            setting = case.pair, self._size_bytes(bundle), case.causes, case.is_busy
            pairs = count / 2 * self._sending_share(bundle)
            found = self._calibrator.outage(*setting, lasts_ps).counts
            counts.update({name: each * pairs for name, each in found.items()})
        self.counts.update(counts)
        gpus = np.union1d(cuts.sources[is_theirs], cuts.destinations[is_theirs])
        causes = self._likeliest(case.causes, gpus)
        part, rest = divmod(counts["lost"], len(causes))
        for cause in causes:
            self.losses.append((cause, part + rest * (cause is causes[0]), self._model.now_ps))

    def _likeliest(self, causes: list[Transition], cut_gpus: Any) -> list[Transition]:
        """The likeliest cause, or several alike that began at once, as an optic's ports do."""

        def rank(change: Transition) -> tuple[bool, bool, bool, int]:
            selection, is_on_the_way = change.selection, True
            if own := selection.gpus:
                is_on_the_way = bool(np.diff(cut_gpus.searchsorted([own.start, own.stop]))[0])
            is_between_switches = selection.kind == "link"
            return is_on_the_way, change.is_dead, not is_between_switches, change.time_ps

        highest = max(map(rank, causes))
        return [change for change in causes if rank(change) == highest]

    def update(self, cuts: Connections) -> None:
        """Resume repaired bundles, once they have new paces and before streams are retuned."""
        model, bundles = self._model, self._model.bundles
        for job, case in list(self._cases.items()):
            blocked = np.flatnonzero((bundles["blocked_ps"] < NEVER) & (bundles["job"] == job))
            mended = blocked[bundles["pace"][blocked] > 0]
            if len(mended) and job not in self._doomed:
                lasts_ps = model.now_ps - int(bundles["blocked_ps"][mended].min())
                setting = case.pair, case.size_bytes, case.causes, case.is_busy
                outage = self._calibrator.outage(*setting, lasts_ps)
                if outage.fails_after_ps is None:
                    self._count(case, lasts_ps, mended)
                    self._resume(job, mended, outage)
                else:
                    self._doomed.add(job)
            if job in self._doomed:
                bundles["pace"][blocked] = 0
        if not self._doomed:
            self._cuts = cuts
        else:
            self._cuts = Connections(*map(np.concatenate, zip(self._cuts, cuts, strict=True)))

    def _resume(self, job: int, mended: Any, outage: OutageResponse) -> None:
        model, case = self._model, self._cases[job]
        model.bundles["blocked_ps"][mended] = NEVER
        waited = np.isin(model.flows["bundle"][model.streams["flow"]], mended)
        model.streams["owed_ps"][waited & (model.streams["state"] == MOVING)] += outage.lag_ps
        if case.bundle in mended:
            del self._cases[job]

    def failures(self) -> list[QpFailure]:
        """The QP failures to come if nothing changes."""
        return [
            QpFailure(case.since_ps + after_ps, *case.pair[:2], *case.unrepaired.failure, 1, job)
            for job, case in self._cases.items()
            if (after_ps := case.unrepaired.fails_after_ps) is not None
        ]

    def give_up(self, job: int) -> None:
        """End the outages of a job that has failed or was halted."""
        bundles = self._model.bundles
        blocked = np.flatnonzero((bundles["blocked_ps"] < NEVER) & (bundles["job"] == job))
        if case := self._cases.pop(job, None):
            self._count(case, None, blocked)
        bundles["blocked_ps"][blocked], self._model.jobs["blocked_ps"][job] = NEVER, NEVER
        self._doomed.discard(job)
