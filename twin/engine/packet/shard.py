"""A shard of the packet engine: what an actor hosts, and what `--local` runs in one process."""

import heapq
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors import Batch, LowerBound, Wire
from twin.engine import observation, snapshots
from twin.engine.packet import capture, endpoints, reporting
from twin.engine.packet.partition import Partition
from twin.engine.packet.parts import ALL_ROWS, NicPart, SwitchPart, declare_kernels
from twin.engine.packet.ranks.state import Ending
from twin.engine.packet.router import Router, wire_dtype
from twin.engine.reports import Blocked, DetailedReport, Full, OpenOp, Report, Waiter
from twin.engine.results import Captured, FineCounts, PortStats
from twin.fabric import conditions
from twin.fabric.outbox import Outbox
from twin.fabric.packet import TRIMMED
from twin.fabric.routing.convergence import Routing
from twin.fabric.routing.usids import usids_of
from twin.fabric.time_bins import TimeBins
from twin.faults.timeline import Transition
from twin.jit import NEVER, Entry
from twin.scenario.engine_config import EngineConfig
from twin.scenario.frames import SRH_BYTES
from twin.scenario.transport.section import TransportSettings
from twin.transport.ev import evs
from twin.transport.nic.records import Loop
from workloads import Program

Part = NicPart | SwitchPart

_LONGEST_HEADERS_BYTES = 160 + SRH_BYTES


def load_kernels(*transports: TransportSettings) -> None:
    """Compile or load the kernels of those transports, and all others that have been declared."""
    for settings in transports:
        declare_kernels(settings)
    for entry in Entry.declared:
        entry.load()


class PacketShard:
    """Faults take effect between sweeps, which are cut at their exact times."""

    def __init__(
        self,
        config: EngineConfig,
        program: Program,
        shares: Sequence[Partition],
        watch: capture.Watch | None,
        index: int,
    ) -> None:
        self._topology, share = config.fabric.topology, shares[index]
        self._outbox = outbox = Outbox(row_bytes=config.transport.mtu_bytes * config.payload)
        self.nics = NicPart(config, share.nics, program, outbox) if share.nics else None
        self.switches = SwitchPart(config, share.switches, outbox) if share.switches else None
        self._parts: list[Part] = [part for part in (self.nics, self.switches) if part]
        self._routing = Routing(self._topology, config.transport, config.seed)
        if self.nics:
            self.nics.transport.routes = self._routing.routes
        if self.switches:
            self.switches.state.routes = self._routing.routes
        if watch:
            for part in self._parts:
                capture.install(watch, self._topology, part.links, outbox.row_bytes)
        time_bins = TimeBins()
        for part in self._parts:
            part.links.time_bins = time_bins
        self._bin_recorder = observation.BinRecorder(time_bins)
        self._fault_losses = [observation.FaultLossCounter(part.links) for part in self._parts]
        self._skipped = [observation.SkippedSums() for _ in self._parts]
        self.wire = self._wire(config)
        self._router = Router(self._topology, shares, index, outbox, self.wire.dtype)
        self._changes: deque[Transition] = deque()
        self._amended_ps = 0
        self.mismatch: str | None = None
        """Why a snapshot could not take this shard's place."""
        outbox.clear()

    def _wire(self, config: EngineConfig) -> Wire:
        fabric, mtu_bytes = config.fabric, config.transport.mtu_bytes
        paths = usids_of(self._topology).most_paths
        bounds = {
            "time_ps": (0, NEVER),
            "port": (0, self._topology.ports - 1),
            "frame_bytes": (1, mtu_bytes + _LONGEST_HEADERS_BYTES),
            "source": (0, fabric.gpus - 1),
            "destination": (0, fabric.gpus - 1),
            "qp": (0, 2**24 - 1),
            "psn": (0, 2**24 - 1),
            "ev": (0, (paths << evs.PLACE_BITS) - 1),
            "payload_bytes": (0, 2**15 - 1),
            "mpr": (0, 32),
            "rcv_cwnd_pen": (0, 127),
        }
        if not config.transport.is_source_routed:
            bounds["ev"] = (0, 2**31 - 1)
        usids, kept = (
            max(4, fabric.topology.longest_path_links),
            config.transport.address_usids,
        )
        needs = {"srh": usids > kept, "srh_tail": usids > kept + 4}
        needs["usids_tail"] = min(usids, kept) > 4 or needs["srh_tail"]  # which moves into it
        if not config.transport.is_source_routed:  # RCCC's credits have the SRH's bytes
            needs = dict.fromkeys(needs, False) | {"srh": config.transport.has_receiver_credits}
        unused = [name for name, is_needed in needs.items() if not is_needed]
        return Wire(wire_dtype(unused), bounds, self._outbox.row_bytes, ("dscp", TRIMMED))

    def advance(self, until_ps: int, inbox: Sequence[Batch]) -> Sequence[Batch]:
        self._outbox.clear()
        for batch in inbox:
            self._admit(batch)
        if self._changes and self._changes[0].time_ps < until_ps + observation.BINS_LEAD_PS:
            self._apply_changes(until_ps)
        self._sweep(until_ps)
        batches, own = self._router.batches()
        if own.size:
            self._admit(own)
        return batches

    def _apply_changes(self, until_ps: int) -> None:
        while self._changes:
            change = self._changes[0]
            opening_ps = self._bin_recorder.opening_ps(change)
            if opening_ps is not None and opening_ps < until_ps:
                self._sweep(opening_ps)
                # A fault that was not known in time has no lead-in to show.
                self._bin_recorder.open(max(opening_ps, self._amended_ps))
            if change.time_ps >= until_ps:
                return
            self._sweep(self._changes.popleft().time_ps)
            senders = conditions.senders(self._topology, change)
            for part, fault_losses in zip(self._parts, self._fault_losses, strict=True):
                fault_losses.note(change, part.conditions.dropping_ports(change, senders))
                part.apply(change, senders)
            self._routing.apply(change)
            is_last_now = not self._changes or self._changes[0].time_ps > change.time_ps
            if is_last_now and self._routing.refresh() and self.nics:
                self.nics.follow_routes(change.time_ps)

    def _admit(self, batch: Batch) -> None:
        packets, payloads, strays = batch.packets, batch.payloads.ravel(), batch.size
        rows = ALL_ROWS if batch.rows is None else batch.rows
        for part in self._parts:
            if strays:
                strays -= part.admit(packets, payloads, rows)
        if strays:
            raise ValueError(f"{strays} packets arrived for ports of another shard")

    def _sweep(self, until_ps: int) -> None:
        for part in self._parts:
            if part.next_ps < until_ps:
                part.sweep(until_ps)

    def lower_bound(self) -> LowerBound:
        next_ps = self._outbox.earliest_ps
        for part in self._parts:
            next_ps = min(next_ps, part.next_ps)
        if self._changes:
            next_ps = min(next_ps, self._changes[0].time_ps)
        if self.nics is None:
            return LowerBound(next_ps, 0, False)
        ranks = self.nics.ranks
        unfinished = ranks.running + self.nics.transport.traffic.open_messages
        return LowerBound(next_ps, unfinished, ranks.has_failure)

    def schedule(self, changes: Sequence[Transition]) -> None:
        """At one time, new transitions follow those held, but Clustermapper's always come last."""
        merged = heapq.merge(self._changes, changes, key=lambda c: (c.time_ps, c.fault < 0))
        self._changes = deque(merged)

    def forget_faults(self, now_ps: int) -> None:
        self._changes = deque(change for change in self._changes if change.fault < 0)
        self._amended_ps = now_ps

    def port_stats(self, count: int) -> list[PortStats]:
        return [
            observation.port_stats(self._topology, part.links, skipped, count)
            for part, skipped in zip(self._parts, self._skipped, strict=True)
        ]

    def mark_loads(self) -> None:
        for part, skipped in zip(self._parts, self._skipped, strict=True):
            skipped.mark(observation.port_sums(part.links))

    def repeat_loads(self, skipped_steps: int, simulated_steps: int) -> None:
        for part, skipped in zip(self._parts, self._skipped, strict=True):
            skipped.repeat(observation.port_sums(part.links), skipped_steps, simulated_steps)

    def fine_counts(self) -> list[FineCounts]:
        return self._bin_recorder.all()

    def snapshot(self) -> bytes:
        return snapshots.save(self)

    def snapshot_mismatch(self) -> str | None:
        return self.mismatch

    def loops(self) -> NDArray[Any]:
        return self.nics.transport.mapper.loops[:] if self.nics else np.zeros(0, Loop.dtype)

    def captured(self) -> list[Captured]:
        latency_ps = self._topology.nic_latency_ps
        return [capture.take(part.links, latency_ps * (part is self.nics)) for part in self._parts]

    def buffers(self) -> dict[str, NDArray[np.uint8]]:
        return self.nics.payloads.results if self.nics and self.nics.payloads else {}

    def end_after(self, last_step: int, now_ps: int) -> None:
        if self.nics:
            endpoints.end_after(self.nics.state, last_step, now_ps)

    def halt(self, job: int, now_ps: int) -> None:
        """The job's unreported endings are dropped too."""
        if self.nics:
            self.nics.halt(job, now_ps)

    def launch(self, job: int, first_step: int, last_step: int, now_ps: int) -> None:
        if self.nics:
            self.nics.launch(job, first_step, last_step, now_ps)

    def report(self) -> Report:
        report = reporting.report(self.nics, self.switches)
        report.fault_losses = [
            losses for fault_losses in self._fault_losses for losses in fault_losses.take()
        ]
        return report

    def detailed_report(self) -> DetailedReport:
        endings = np.zeros(0, Ending.dtype)
        if self.nics:
            endings = np.array(self.nics.ranks.log[: self.nics.ranks.log_count])
        return DetailedReport(endings, self.report(), self.blockages())

    def waiters(self) -> list[Waiter]:
        return reporting.waiters(self.nics) if self.nics else []

    def open_ops(self) -> list[OpenOp]:
        return reporting.open_ops(self.nics) if self.nics else []

    def blockages(self) -> list[Blocked | Full]:
        return reporting.blockages(self.switches.state) if self.switches else []
