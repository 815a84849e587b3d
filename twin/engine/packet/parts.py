"""The two halves of a shard: a range of NICs with their ranks, and some switches."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from twin.engine import plan
from twin.engine.packet import endpoints
from twin.engine.packet.payload import Payloads
from twin.engine.packet.ranks import agenda
from twin.engine.packet.ranks.build import build_ranks, most_posts
from twin.engine.packet.ranks.lines import Nvlink
from twin.engine.packet.ranks.ops import distinctly_wired
from twin.engine.packet.timers import NicTimers
from twin.fabric import build
from twin.fabric.conditions import Conditions
from twin.fabric.flow_control import sweep as lossless
from twin.fabric.flow_control.build import add_flow_control, make_lossless
from twin.fabric.links import Links
from twin.fabric.outbox import Outbox
from twin.fabric.switch import sweep
from twin.fabric.switch.arrivals import Arrivals
from twin.faults.timeline import Transition
from twin.jit import I64, NEVER, grown, table_of
from twin.scenario.engine_config import EngineConfig
from twin.scenario.fault_kinds import ROUTING_EFFECTS
from twin.scenario.transport.section import TransportSettings
from twin.topology.graph import Numbers
from twin.topology.interface import Topology
from twin.transport.build import add_transport, bindings_of, implementation_of
from twin.transport.clustermapper.build import add_agents
from twin.transport.ev.plugin import load_plugin, raise_if_to_blame
from twin.transport.nic import opening, pools
from twin.transport.nic.build import build_nics
from twin.transport.nic.denylist import Denylist
from workloads import Program

ALL_ROWS = np.zeros(0, np.int32)
_LINK_EFFECTS = ("down", "blackhole", "loss")
"""Flow control must learn of these, since they can lose its frames."""


def declare_kernels(settings: TransportSettings) -> None:
    """Declare the entry points that depend on the transport, so that a run compiles no other's.

    A plug-in is compiled now, so that its errors come before anything is started.
    """
    if settings.plugin:
        load_plugin(settings.plugin)
    for entry in (opening.open_qps, endpoints.sweep, endpoints.halt):
        entry.bind(bindings_of(settings))
    if settings.is_lossless:
        lossless.sweep.bind({})
        lossless.on_fault.bind({})


def _both_ends(topology: Topology, senders: Numbers, links: Links) -> Numbers:
    """Return the indexes in `links` of the ports at either end of the senders' links."""
    ports = np.union1d(senders, topology.peers(senders)) - links.first_port
    return np.compress((ports >= 0) & (ports < len(links.ports)), ports)


class SwitchPart:
    def __init__(self, config: EngineConfig, switches: Sequence[range], outbox: Outbox) -> None:
        self._topology = topology = config.fabric.topology
        self._most_hops = max(4, topology.longest_path_links)  # 4 for a mapper's loop
        self.state = build.build_switches(config.fabric, switches, config.seed, outbox)
        settings = config.transport
        for name, value in settings.switch_settings.items():
            setattr(self.state, name, value)
        self._is_lossless = settings.is_lossless
        if self._is_lossless:
            make_lossless(self.state, settings, config.fabric)
        self.links = self.state.links
        self.conditions = Conditions(topology, self.links)

    @property
    def next_ps(self) -> int:
        return min(self.state.arrivals.earliest_ps, self.state.departure_ps)

    def admit(self, packets: Any, payloads: Any, rows: Any = ALL_ROWS) -> int:
        self._reserve(len(rows) or len(packets))
        return sweep.admit(self.state, packets, payloads, rows)

    def _reserve(self, count: int) -> None:
        state = self.state
        if state.arrivals.reserve(count):
            state.queued = grown(state.queued, len(state.arrivals.packets))

    def sweep(self, until_ps: int) -> None:
        held = self.state.arrivals.held
        self.state.outbox.reserve(held)
        self.links.capture.reserve(held * self._most_hops)
        if not self._is_lossless:
            sweep.sweep(self.state, until_ps)
            return
        self.links.capture.reserve(3 * held * self._most_hops)  # a hop can cause two frames
        while rows := lossless.sweep.bind({})(self.state, until_ps):
            self._make_room(rows)

    def _make_room(self, rows: int) -> None:
        self._reserve(rows)
        self.state.outbox.reserve(rows)

    def apply(self, change: Transition, senders: Numbers) -> None:
        if change.effect not in ("deny", *ROUTING_EFFECTS):
            self.conditions.apply(change, senders)
        if self._is_lossless and change.effect in _LINK_EFFECTS:
            ports = _both_ends(self._topology, senders, self.links)
            ports = ports[self.state.is_own_port[ports] != 0]
            self._make_room(2 * len(ports))
            lossless.on_fault.bind({})(self.state, table_of(I64, ports), change.time_ps)


class NicPart:
    def __init__(self, config: EngineConfig, nics: range, program: Program, outbox: Outbox) -> None:
        self._fabric = fabric = config.fabric
        self._topology = topology = fabric.topology
        self._settings = settings = config.transport
        self.nics = nics
        self.ranks = build_ranks(program, config, nics)
        stripes, posts = settings.qps_per_peer, most_posts(self.ranks)
        pairs = plan.connections_of(distinctly_wired(program.nodes), fabric.gpus, stripes)
        connections = pairs.between_nodes(fabric.gpus_per_node)
        if len(connections.keys) < len(pairs.keys):
            self.ranks.nvlink = Nvlink.of(fabric, len(nics), posts)
        self._longest_sweep_ps = self.ranks.nvlink.latency_ps or NEVER
        self.transport = build_nics(
            settings,
            topology,
            nics,
            connections,
            most_posts=posts,
            outbox=outbox,
            seed=config.seed,
        )
        self.links, qps = self.transport.links, self.transport.qps
        if config.clustermapper and topology.two_tiers:
            add_agents(self.transport, config.clustermapper.period_ps, topology.two_tiers)
        if settings.is_lossless:
            add_flow_control(self.links, settings, fabric)
        add_transport(self.transport, settings, fabric)
        self._sweep_kernel = endpoints.sweep.bind(bindings_of(settings))
        self.transport.nics["job"] = self.ranks.ranks["job"]
        self.ranks.channels = connections.channels
        peers = qps["peer"].astype(np.int64)
        self.ranks.qp_keys = table_of(I64, peers * connections.channels + qps["channel"])
        self.state = endpoints.Endpoints(
            transport=self.transport,
            ranks=self.ranks,
            arrivals=Arrivals.empty(len(nics), outbox.row_bytes),
            alarms=NicTimers.at_start(len(nics)),
        )
        self.conditions = Conditions(topology, self.links)
        self._denylist = Denylist(topology, self.transport)
        self._gpu_speeds: dict[int, dict[Hashable, float]] = {}
        self._lasting_speeds = self.ranks.ranks["speed"].copy()
        self.payloads = None
        if config.payload:
            self.payloads = Payloads(program, config.seed, nics, self.ranks, self.transport)
        for job, last_step in enumerate(self.ranks.jobs["last_step"].tolist()):
            endpoints.launch(self.state, job, 0, last_step, 0)
        self._alarm_ps = 0

    @property
    def next_ps(self) -> int:
        return min(self._alarm_ps, self.state.arrivals.earliest_ps)

    def admit(self, packets: Any, payloads: Any, rows: Any = ALL_ROWS) -> int:
        self.state.arrivals.reserve(len(rows) or len(packets))
        return endpoints.admit(self.state, packets, payloads, rows)

    def sweep(self, until_ps: int) -> None:
        """Simulate up to `until_ps`, in steps no longer than NVLink's latency if NVLink is used.

        NVLink never leaves a shard, so it shortens these sweeps and not the shards' rounds.
        """
        try:
            while (end_ps := self.next_ps + self._longest_sweep_ps) < until_ps:
                self._sweep(end_ps)
            self._sweep(until_ps)
        except Exception as error:
            raise_if_to_blame(self._settings.plugin, error)
            raise

    def _sweep(self, until_ps: int) -> None:
        ranks, logged = self.ranks, self.ranks.log_count
        self.links.capture.reserve(
            self.state.arrivals.held + 2 * self.transport.pools.packet_margin
        )
        while (next_ps := self._sweep_kernel(self.state, until_ps)) == endpoints.PAUSED:
            if self.payloads:
                self.payloads.review(ranks.log[logged : ranks.log_count])
                logged = ranks.log_count
            pools.refill(self.transport)
            ranks.nvlink.refill()
            ranks.log = grown(ranks.log, ranks.log_count + 2 * agenda.LOG_MARGIN)
        self._alarm_ps = next_ps

    def counters(self) -> Mapping[str, int]:
        """Return the counts that only this kind of transport has."""
        return implementation_of(self._settings).counters(self.transport)

    def halt(self, job: int, now_ps: int) -> None:
        ranks, self._alarm_ps = self.ranks, min(self._alarm_ps, now_ps)
        endpoints.halt.bind(bindings_of(self._settings))(self.state, job, now_ps)
        ranks.jobs["failed_ps"][job] = NEVER
        ranks.has_failure = bool((ranks.jobs["failed_ps"] < NEVER).any())
        if job == 0:  # its compute will not end when it was due to
            ranks.progress_ps = min(ranks.progress_ps, now_ps)
        log = ranks.log[: ranks.log_count]
        kept = log[ranks.ranks["job"][log["rank"] - self.nics.start] != job]
        ranks.log[: len(kept)], ranks.log_count = kept, len(kept)

    def launch(self, job: int, first_step: int, last_step: int, now_ps: int) -> None:
        if self.ranks.ranks["is_running"][self.ranks.ranks["job"] == job].any():
            raise ValueError(f"job {job} cannot be launched while it runs")
        if self.payloads:
            self.payloads.refill(job, first_step)
        nics = self.transport.nics
        nics["connected_ps"][(nics["job"] == job) & (nics["connected_ps"] == NEVER)] = now_ps
        endpoints.launch(self.state, job, first_step, last_step, now_ps)
        self._alarm_ps = min(self._alarm_ps, now_ps)

    def apply(self, change: Transition, senders: Numbers) -> None:
        if change.effect in ROUTING_EFFECTS:
            return
        self._alarm_ps = min(self._alarm_ps, change.time_ps)
        if change.effect == "deny":
            self._denylist.apply(senders, change.begins)
            self._review_paths(change.time_ps)
            return
        ports = self.conditions.apply(change, senders)
        if change.effect == "down" and len(ports):
            self._read_carrier(np.unique(ports // self.transport.settings.planes), change.time_ps)
        if change.selection.computes and change.effect in ("down", "slow"):
            self._slow_gpus(change)
        if self._settings.is_lossless and change.effect in _LINK_EFFECTS:
            nics = np.unique(_both_ends(self._topology, senders, self.links) // self._fabric.planes)
            endpoints.notify(self.state, table_of(I64, nics), change.time_ps)

    def follow_routes(self, now_ps: int) -> None:
        """Tell NICs that follow routes of a change, which they learn as the switches do."""
        if self.transport.multipath.follows_routes:
            self.transport.denylist_version += 1
            self._review_paths(now_ps)

    def _review_paths(self, now_ps: int) -> None:
        self._alarm_ps = min(self._alarm_ps, now_ps)
        endpoints.notify(self.state, table_of(I64, range(len(self.nics))), now_ps)

    def _read_carrier(self, nics: Numbers, now_ps: int) -> None:
        planes = np.arange(self.transport.settings.planes)
        has_carrier = self.conditions.has_carrier(nics[:, None] * len(planes) + planes)
        self.transport.carrier[nics] = has_carrier @ (1 << planes)
        endpoints.notify(self.state, table_of(I64, nics), now_ps)

    def _slow_gpus(self, change: Transition) -> None:
        """A GPU that is down computes nothing, and has no NVLink."""
        for gpu in change.selection.gpus:
            if gpu in self.nics:
                factors = self._gpu_speeds.setdefault(gpu, {})
                if change.begins:
                    factors[change.key] = change.value
                else:
                    del factors[change.key]
                rank = gpu - self.nics.start
                speed = math.prod(factors.values(), start=float(self._lasting_speeds[rank]))
                endpoints.set_speed(self.state, rank, speed, change.time_ps)
