"""Plans a call as NCCL does: its rings or trees, their channels, and the size of their pieces."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workloads.channels import MOST_CHANNELS, Channels, Protocol, Spread, spread_of
from workloads.collectives import Algorithm, Collective
from workloads.library import Call, Library, shares, textbook
from workloads.moe import Moe
from workloads.nccl.hardware import MOST_RINGS, Hardware, nics_used
from workloads.nccl.protocols import BARE_HOP_US, KIB, NVLS_US, PROTOCOLS, SLOTS, Latencies
from workloads.nccl.tuner import Option, Tuner
from workloads.nccl.tuning import Rule, rule_for
from workloads.program import Groups
from workloads.rings import rings_by_nic, trees_by_nic

_PS_PER_US = 1e6
_NVLS_COPIES = 2
"""A GPU copies its data into the switch's buffers and back out. Each copy is one more stage of the
pipeline, and delays it by a loop."""
_SENDS_PER_CHANNEL, _SHARED_SLOTS, _SEND_CHANNEL_GB_PER_S = 8, 16, 14
_LL_SEND_BYTES = 16 * KIB

Order = Callable[[Groups, int, int], list[Groups]]


@dataclass(frozen=True)
class Settings:
    launch_ps: int
    host_delay_ps: int
    protocol: Protocol | None
    pxn: bool
    nic_efficiency: float = 1
    all_to_all_efficiency: float = 1
    """These two are shares of a NIC's rate: in rings and trees, and in all-to-alls."""
    tuning: tuple[Rule, ...] = ()


class _Plan(NamedTuple):
    algorithm: Algorithm
    orders: list[Groups]
    channels: Channels


def _power_of_two(least: float) -> int:
    return 1 << max(math.ceil(math.log2(least)), 0)


def _at_efficiency(channels: Channels, share: float) -> Channels:
    """A piece holds its NIC for longer, as if it were padded. Its time on NVLink stays."""
    if channels.spread.nodes == 1:
        return channels
    wire_ratio, nvlink_ratio = channels.wire_ratio / share, channels.nvlink_ratio * share
    return replace(channels, wire_ratio=wire_ratio, nvlink_ratio=nvlink_ratio)


class Nccl(Library):
    """Within one node all channels take the same way, so there a piece stands for one of each."""

    def __init__(self, hardware: Hardware, settings: Settings) -> None:
        super().__init__(hardware.gpus_per_node)
        self._hardware, self._settings = hardware, settings
        self._spreads: dict[Groups, Spread] = {}
        self._orders: dict[tuple[Groups, Order], list[Groups]] = {}
        self._plans: dict[Call, _Plan] = {}
        self._exchanges: dict[tuple[Groups, float, int], tuple[Groups, Channels]] = {}
        self._by_host: dict[Groups, tuple[Groups, Spread]] = {}

    def _side_by_side(self, call: Call) -> list[Collective]:
        """NCCL has no direct reduction, so one that is asked for is the textbook's."""
        if call.groups.size == 1 or (call.algorithm == "direct" and call.name != "all_to_all"):
            return [textbook(call)]
        if call.name == "all_to_all":
            pair_bytes = call.size_bytes / call.groups.size
            groups, channels = self._exchange(call.groups, pair_bytes, call.repeats)
            return [Collective(call.name, groups, call.size_bytes, "direct", None, channels)]
        if call not in self._plans:
            self._plans[call] = self._plan(call)
        algorithm, orders, channels = self._plans[call]
        return [
            Collective(call.name, groups, size_bytes, algorithm, None, channels)
            for groups, size_bytes in zip(orders, shares(call.size_bytes, len(orders)), strict=True)
        ]

    def routed(self, layer: Moe, repeats: int = 1) -> Moe:
        if layer.groups.size == 1:
            return layer
        groups, channels = self._exchange(layer.groups, layer.pair_bytes, repeats)
        return replace(layer, groups=groups, channels=channels)

    def _spread(self, groups: Groups) -> Spread:
        if groups not in self._spreads:
            self._spreads[groups] = spread_of(groups, self.gpus_per_node, 1)
        return self._spreads[groups]

    def _ordered(self, groups: Groups, order: Order) -> list[Groups]:
        spread = self._spread(groups)
        if spread.nodes == 1 or spread.most == 1:
            return [groups]
        if (groups, order) not in self._orders:
            self._orders[groups, order] = order(groups, self.gpus_per_node, nics_used(spread))
        return self._orders[groups, order]

    def channel_count(self, spread: Spread) -> int:
        """The rings that are found are doubled, and across nodes doubled again if they are few."""
        if spread.nodes == 1:
            return 2 * self._hardware.generation.rings_in_node
        return nics_used(spread) * (4 if nics_used(spread) < 8 else 2)

    def _channels(
        self, spread: Spread, protocol: Protocol, times: Latencies, repeats: int
    ) -> Channels:
        """One channel with a slot for a piece."""
        row, hardware, settings = PROTOCOLS[protocol], self._hardware, self._settings
        rate = hardware.ring_rate(spread)
        if protocol == "ll":
            rate = min(rate, row.wire_ratio * hardware.generation.ll_in_node)
        hop_ps = round((times.nvlink_hop_us - BARE_HOP_US) * _PS_PER_US)
        return Channels(
            protocol=protocol,
            count=1,
            piece_bytes=row.slot_bytes,
            burst=1,
            slots=SLOTS,
            wire_ratio=row.wire_ratio,
            nvlink_ratio=hardware.nvlink_gb_per_s / rate,
            launch_ps=repeats * (settings.launch_ps + round(times.base_us * _PS_PER_US)),
            nvlink_hop_ps=hop_ps,
            network_hop_ps=hop_ps + row.posts * settings.host_delay_ps,
            gpus_per_node=hardware.gpus_per_node,
            gpus_per_host=1,
            spread=spread,
        )

    def _plan(self, call: Call) -> _Plan:
        spread, size_bytes = self._spread(call.groups), -(-call.size_bytes // call.repeats)
        settings, tuner = self._settings, Tuner(self._hardware, spread, call.groups.size)
        rule = rule_for(settings.tuning, call.name, call.groups.size, spread.nodes, size_bytes)
        protocol = "simple" if call.algorithm == "nvls" else call.protocol or settings.protocol
        option = tuner.choose(call.name, size_bytes, call.algorithm, protocol, rule)
        lay_out = {"ring": self._ring, "tree": self._tree, "nvls": self._nvls}[option.algorithm]
        plan = lay_out(call, option, size_bytes, rule.channels or self.channel_count(spread))
        channels = _at_efficiency(plan.channels, settings.nic_efficiency)
        # A rule's times are those of the usual choice, and not of another that the op names.
        if (extra_ps := rule.extra_ps(size_bytes)) and option == tuner.choose(
            call.name, size_bytes, None, settings.protocol, rule
        ):
            channels = replace(channels, launch_ps=channels.launch_ps + call.repeats * extra_ps)
        return plan._replace(channels=channels)

    def _dealt(
        self, orders: list[Groups], channels: Channels, count: int, least: int = 1
    ) -> tuple[list[Groups], Channels]:
        """Deals so many channels out to the orders, which each get a multiple of `least`."""
        orders = orders[: max(count // least, 1)]
        each = least * math.ceil(count / least / len(orders))
        if channels.spread.nodes == 1:
            piece_bytes = channels.piece_bytes * each // least
            return orders, replace(channels, count=least, piece_bytes=piece_bytes)
        return orders, replace(channels, count=each, siblings=len(orders))

    def _at_a_channels_pace(self, channels: Channels, piece_bytes: float) -> Channels:
        """A channel runs on one multiprocessor, which moves only its share of NVLink's rate. The
        engines send a piece at the whole rate, so it is held for the rest of that time."""
        others_bytes = (channels.siblings - 1) * channels.count * piece_bytes * channels.wire_ratio
        held_ps = others_bytes * channels.nvlink_ratio / self._hardware.nvlink_gb_per_s * 1e3
        return replace(channels, nvlink_hop_ps=channels.nvlink_hop_ps + round(held_ps))

    def _ring(self, call: Call, option: Option, size_bytes: int, most: int) -> _Plan:
        spread, row, ranks = self._spread(call.groups), PROTOCOLS[option.protocol], call.groups.size
        channels = self._channels(spread, option.protocol, row.ring, call.repeats)
        least_bytes = row.least_channel_bytes * (ranks if option.protocol == "ll" else 1)
        count = min(max(size_bytes // least_bytes, 1), most)
        share_bytes, piece_bytes = -(-size_bytes // (ranks * count)), row.slot_bytes
        if option.protocol == "simple":  # A slice takes two slots, and a chunk is two slices.
            burst = 1 + (share_bytes > row.least_channel_bytes)
            channels, piece_bytes = (
                replace(channels, burst=burst, slots=SLOTS // 2),
                2 * piece_bytes,
            )
        if call.repeats > 1:  # Each call goes round at least once.
            piece_bytes = min(piece_bytes, -(-share_bytes // channels.burst))
        channels = replace(channels, piece_bytes=call.chunk_bytes or piece_bytes)
        sent_bytes = min(channels.piece_bytes, share_bytes / channels.burst)
        orders, channels = self._dealt(self._ordered(call.groups, rings_by_nic), channels, count)
        return _Plan("ring", orders, self._at_a_channels_pace(channels, sent_bytes))

    def _tree(self, call: Call, option: Option, size_bytes: int, most: int) -> _Plan:
        spread, row = self._spread(call.groups), PROTOCOLS[option.protocol]
        channels = self._channels(spread, option.protocol, row.tree, call.repeats)
        count = min(max(size_bytes // row.least_channel_bytes, 1), most)
        piece_bytes = row.slot_bytes
        if option.protocol == "ll128":  # Pieces shrink until there are enough to fill the tree.
            depth = (spread.nodes.bit_length() + spread.most / 10) / spread.most
            for fill, least_bytes in ((64, 128 * KIB), (16, 32 * KIB)):
                while (
                    size_bytes // (count * piece_bytes) < fill * depth and piece_bytes > least_bytes
                ):
                    piece_bytes //= 2
        hops_ps = (option.latency_us - row.tree.base_us) * _PS_PER_US
        channels = replace(
            channels,
            piece_bytes=call.chunk_bytes or piece_bytes,
            launch_ps=channels.launch_ps + round((call.repeats - 1) * hops_ps),
        )
        orders = self._ordered(call.groups, trees_by_nic)
        sent_bytes = min(channels.piece_bytes, size_bytes / count)
        orders, channels = self._dealt(orders, channels, count, least=2)
        if option.protocol == "simple":  # The others pass on each line of a piece as it comes.
            channels = self._at_a_channels_pace(channels, sent_bytes)
        return _Plan("node_tree", orders, channels)

    def _nvls_piece_bytes(self, spread: Spread, size_bytes: int, pieces: int) -> int:
        """A loop has so many pieces. They shrink until the call has enough loops."""
        piece_bytes, steps = 128 * KIB, ((64, 64), (8, 32), (2, 16))
        if spread.nodes > 1:
            piece_bytes = (64 if spread.nodes >= 4 else 128) * KIB
            steps = ((16, 128), (4, 64), (1, 32))
        for loops, kib in steps:
            if size_bytes < loops * pieces * piece_bytes:
                piece_bytes = min(piece_bytes, kib * KIB)
        return piece_bytes

    def _nvls(self, call: Call, option: Option, size_bytes: int, _: int) -> _Plan:
        spread, hardware = self._spread(call.groups), self._hardware
        heads, is_across, simple = nics_used(spread), spread.nodes > 1, PROTOCOLS["simple"]
        most = min(hardware.generation.nvls_channels[is_across], MOST_CHANNELS)
        count = min(max(size_bytes // simple.least_channel_bytes // 2, 1) * 2, most)
        piece_bytes = call.chunk_bytes or self._nvls_piece_bytes(spread, size_bytes, count * heads)
        rate = hardware.nvls_rate(spread)
        loop_ps = min(size_bytes, count * heads * piece_bytes) * (1 + 1 / heads) / rate * 1e3
        again_ps = (option.latency_us - NVLS_US) * _PS_PER_US + loop_ps
        channels = self._channels(spread, "simple", simple.tree._replace(base_us=NVLS_US), 1)
        launch_ps = call.repeats * (channels.launch_ps + _NVLS_COPIES * loop_ps)
        channels = replace(
            channels,
            nvlink_ratio=hardware.nvlink_gb_per_s / rate,
            nvlink_hop_ps=0,
            launch_ps=round(launch_ps + (call.repeats - 1) * again_ps),
        )
        if not is_across:
            channels = replace(channels, count=heads, piece_bytes=count * piece_bytes)
            return _Plan("nvls", [call.groups], channels)
        orders = self._ordered(call.groups, trees_by_nic)[:size_bytes]
        channels = replace(channels, count=count, piece_bytes=piece_bytes, siblings=len(orders))
        return _Plan("nvls_tree", orders, channels)

    def _for_relays(self, groups: Groups) -> tuple[Groups, Spread]:
        """The groups in the order of their GPUs, if PXN needs that."""
        if groups not in self._by_host:
            hosts = self._hardware.gpus_per_host if self._settings.pxn else 1
            orders = groups, Groups(np.sort(groups.rows).ravel(), groups.size)
            spreads = [(each, spread_of(each, self.gpus_per_node, hosts)) for each in orders]
            self._by_host[groups] = max(spreads, key=lambda each: each[1].relays)
        return self._by_host[groups]

    def _exchange(self, groups: Groups, pair_bytes: float, repeats: int) -> tuple[Groups, Channels]:
        if (key := (groups, pair_bytes, repeats)) not in self._exchanges:
            ordered, spread = self._for_relays(groups)
            settings, size_bytes = self._settings, pair_bytes * groups.size / repeats
            rule = rule_for(settings.tuning, "all_to_all", groups.size, spread.nodes, size_bytes)
            channels = self._sends(spread, groups.size, pair_bytes, repeats)
            launch_ps = channels.launch_ps + repeats * rule.extra_ps(size_bytes)
            channels = _at_efficiency(channels, settings.all_to_all_efficiency)
            self._exchanges[key] = ordered, replace(channels, launch_ps=launch_ps)
        return self._exchanges[key]

    def _sends(self, spread: Spread, ranks: int, pair_bytes: float, repeats: int) -> Channels:
        hardware, size_bytes = self._hardware, pair_bytes / repeats
        is_rack = hardware.gpus_per_node > hardware.gpus_per_host or hardware.gpus_per_node > 8
        piece_bytes = (256 if is_rack else 128) * KIB
        count = min(_power_of_two(hardware.nic_gb_per_s / _SEND_CHANNEL_GB_PER_S), MOST_CHANNELS)
        in_all = min(_power_of_two(max(self.channel_count(spread), count)), 2 * MOST_RINGS)
        while count > 1 and count * math.ceil(ranks / _SENDS_PER_CHANNEL) > in_all:
            count //= 2
        rounds_at_once = _SENDS_PER_CHANNEL * in_all // count
        count = min(count, math.ceil(size_bytes / (piece_bytes / 2)))
        piece_bytes //= 4 if size_bytes < piece_bytes else 2 if size_bytes < 8 * piece_bytes else 1
        protocol: Protocol = "ll" if size_bytes <= count * _LL_SEND_BYTES else "simple"
        channels = self._channels(spread, protocol, PROTOCOLS[protocol].ring, repeats)
        if spread.nodes == 1:
            return replace(channels, piece_bytes=math.ceil(2 * pair_bytes), rounds_at_once=ranks)
        return replace(
            channels,
            count=count,
            piece_bytes=piece_bytes,
            slots=min(SLOTS, _SHARED_SLOTS // min(ranks - 1, _SENDS_PER_CHANNEL)),
            gpus_per_host=hardware.gpus_per_host if self._settings.pxn else 1,
            rounds_at_once=rounds_at_once,
        )
