"""Cuts an op down to what a packet budget can pay for, around the ranks that matter."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.flow.build import BuiltModel
from twin.engine.flow.patterns import algorithm_of, busiest_t0, ranks_of, rows_of
from twin.engine.flow.sizes import HUGE_PACKETS, sizes_of, transfer_packets
from twin.scenario import Scenario
from workloads import Collective, Groups, Moe, Node, Program, Transfers
from workloads.graphs import NODE_TREES, heads_of
from workloads.program import Numbers
from workloads.transfers import ordinals

ROUND_PACKETS = 300_000
"""The budget of one round of a close-up: a third of a second."""
_HUGE_CUT = 6
"""A sample of a huge op is a speck of it at any size, so it gets this much less."""
FULL_ROUNDS, MOST_ROUNDS = 4, 64
"""A close-up has so many rounds' budget, which a small op spends on more rounds."""
_PACKETS_PER_MESSAGE = 2
_PACKETS_PER_HOP = 100
"""What a message's answers, and the rounds of one more hop in a chain, cost in data packets."""
_FEWEST = {"ring": 4, "tree": 8, "direct": 16, "transfers": 8}
"""Connections on the fabric for a ring, and otherwise ranks or transfers. Beyond that, bytes are
cut instead."""

Scores = NDArray[np.float64]


class Stage(NamedTuple):
    """Ops that run side by side, as those do that a library makes of one collective for the NICs of
    a node; or a part of one op."""

    ops: list[int]
    nodes: list[Node]
    bundles: Numbers
    """The run's bundle for each group of each node in turn."""
    round_packets: float
    """What those bundles' connections send, on average, in what one round stands for."""
    streams: int = 1
    """The stages that use those bundles."""


class Sample(NamedTuple):
    stages: list[Stage]
    is_whole: bool
    rounds: int
    """As many as the budget pays for."""
    fan: float = 1.0
    """How many times as many connections the op's busiest NIC has."""
    load: float = 1.0
    """The share of the op's rate that its busiest T0 has. A NIC with fewer peers sends as fast."""
    part: float = 1.0
    """The share of their bytes that its messages have."""

    @property
    def first_rounds(self) -> int:
        """If these all agree, the rest are not run."""
        return min(max(FULL_ROUNDS, self.rounds // 3), 2 * FULL_ROUNDS)


def cost(node: Node, scenario: Scenario, ranks: NDArray[Any] | None = None) -> float:
    """The cost of running an op once, in data packets."""
    sizes = sizes_of(node, scenario.transport)
    if ranks is None:
        ranks = ranks_of(node, scenario.fabric)
    messages = sizes.payload_bytes / sizes.piece_bytes if sizes.piece_bytes else 1
    on_fabric, on_nvlink = int(ranks["nic_out"].sum()), int(ranks["nvlink_out"].sum())
    chatter = (_PACKETS_PER_MESSAGE * on_fabric + on_nvlink / 2) * messages
    return on_fabric * sizes.packets + chatter + _PACKETS_PER_HOP * sizes.hops * sizes.loops


def crowding(node: Node, ranks: NDArray[Any]) -> Scores:
    """Which ranks a healthy sample should have: the busiest, and of those the furthest apart."""
    scores: Scores = ranks["nic_out"] + ranks["uplink_out"].astype(float)
    if isinstance(node, Transfers):
        sizes_bytes = node.sizes_bytes[ranks["group"][:, 0]] * ranks["nic_out"][:, 0]
        for end in ranks["gpu"].T:
            scores[:, 0] += np.bincount(end, sizes_bytes)[end] * (sizes_bytes > 0)
    return scores


def on_gpus(node: Node, rows: Numbers, siblings: int = 1) -> Node:
    """The same op on other GPUs. Each connection of a collective carries the same pieces."""
    if isinstance(node, Transfers):
        return replace(node, sources=rows[:, 0].copy(), destinations=rows[:, 1].copy())
    assert isinstance(node, Collective | Moe)
    groups, part = Groups(rows.ravel(), rows.shape[1]), rows.shape[1] / node.groups.size
    if node.channels:
        node = replace(node, channels=replace(node.channels.alone_on(groups), siblings=siblings))
    if isinstance(node, Collective):
        size_bytes = node.size_bytes if node.is_tree else node.size_bytes * part
        return replace(node, groups=groups, size_bytes=max(1, round(size_bytes)))
    copies, experts = (max(1, round(count * part)) for count in (node.copies, node.experts))
    skew = min(node.skew, experts, groups.size)
    return replace(node, groups=groups, copies=copies, experts=experts, skew=skew)


def _with_fewer_bytes(node: Node, part: float) -> Node:
    if isinstance(node, Transfers):
        return replace(node, sizes_bytes=np.ceil(node.sizes_bytes * part).astype(np.int64))
    if isinstance(node, Collective):
        return replace(node, size_bytes=max(1, int(node.size_bytes * part)))
    assert isinstance(node, Moe)
    return replace(node, copies=max(1, int(node.copies * part)))


def _some_transfers(node: Transfers, scores: Scores, scenario: Scenario, budget: float) -> Node:
    """The one that matters most, those that share its NICs, and then their neighbours."""
    first = int(scores.argmax())
    source, destination = node.sources[first], node.destinations[first]
    is_apart = (node.sources != source) & (node.destinations != destination)
    order = np.lexsort((abs(node.sources - source), scores < scores[first], is_apart))
    costs = transfer_packets(node.sizes_bytes[order], scenario.transport) + _PACKETS_PER_MESSAGE
    count = max(int(np.searchsorted(costs.cumsum(), budget)), _FEWEST["transfers"])
    # Which of them overlap is known only for the whole op.
    chosen = np.sort(order[:count]) if not (node.gates or node.delays_ps.any()) else [first]
    ends, sizes_bytes = (node.sources[chosen], node.destinations[chosen]), node.sizes_bytes[chosen]
    return Transfers(node.name, *ends, sizes_bytes, 0 * sizes_bytes)


def _heads_first(nodes: Numbers, first: int, count: int) -> Numbers:
    """The heads of the nodes around `first`, and if those are too few, the next of each."""
    is_head = heads_of(nodes[None])[0]
    numbers, depths = is_head.cumsum(), ordinals(is_head.cumsum())
    return np.sort(np.lexsort((abs(numbers - numbers[first]), depths))[:count])


def _some_members(node: Node, ranks: NDArray[Any], first: int, count: int) -> Node:
    """A ring or a tree keeps its neighbours together, and an all-to-all its spread."""
    size = len(ranks)
    if algorithm_of(node) == "direct":
        # An even stride can fall on few planes or rails, which is right only for relays.
        stride = size / count if ranks["relays"][0] > 1 else size // count - 1 | 1
        places = np.sort((first + (np.arange(count) * stride).astype(int)) % size)
    elif algorithm_of(node) in NODE_TREES:
        places = _heads_first(ranks["node"], first, count)
    else:
        places = (first + 1 - count // 2 + np.arange(count)) % size
    return on_gpus(node, ranks["gpu"][None, places].astype(np.int64))


def _one_group(
    node: Node, ranks: NDArray[Any], first: int, scenario: Scenario, budget: float
) -> Node:
    algorithm, size = algorithm_of(node), len(ranks)
    per_hop = size // max(1, int(ranks["nic_out"].sum())) if algorithm == "ring" else 1
    if per_hop > 2 and ranks["channels"][0]:
        # Hops within nodes would use up the budget, and leave too few bytes to fill a channel.
        is_head = heads_of(ranks["node"][None])[0]
        kept = np.flatnonzero(is_head | np.roll(is_head, -1))
        node = on_gpus(node, ranks["gpu"][None, kept].astype(np.int64))
        ranks, first = ranks[kept], int(np.searchsorted(kept, first))
        size, per_hop = len(kept), 2
    count, fewest = size, min(size, _FEWEST.get(algorithm, _FEWEST["tree"]) * per_hop)
    sample = on_gpus(node, ranks["gpu"][None].astype(np.int64))
    while count > fewest and (excess := cost(sample, scenario) / budget) > 1:
        count = max(fewest, min(count - 1, int(count / excess**0.5)) // per_hop * per_hop)
        sample = _some_members(node, ranks, first, count)
    return sample


def _fewer(
    node: Node, ranks: NDArray[Any], scores: Scores, scenario: Scenario, budget: float
) -> Node:
    """Fewer transfers, groups or members, which may still be too much."""
    by_row = scores.sum(axis=1)
    if isinstance(node, Transfers):
        return _some_transfers(node, by_row, scenario, budget)
    first, fitting = int(by_row.argmax()), int(len(ranks) * budget / cost(node, scenario, ranks))
    if fitting <= 1:
        return _one_group(node, ranks[first], int(scores[first].argmax()), scenario, budget)
    rows = np.lexsort((abs(np.arange(len(ranks)) - first), by_row == 0))[:fitting]
    return on_gpus(node, ranks["gpu"][np.sort(rows)].astype(np.int64))


def first_ops(program: Program, built: BuiltModel) -> Numbers:
    """For each op, the first of its stage, and the first of the stages that follow each other on
    the fabric with no compute between."""
    firsts = np.tile(np.arange(len(program.nodes)), (2, 1))
    on_fabric = {op for op, pattern in built.pattern_of_op.items() if pattern.connections}
    is_beside: dict[int, bool] = {}
    for role in program.roles:
        for place, (earlier, op) in enumerate(pairwise(role.nodes)):
            if op == earlier + 1 and earlier in on_fabric and op in on_fabric:
                is_alike = program.nodes[op].name == program.nodes[earlier].name
                if is_alike and role.after[place] == role.after[place + 1]:
                    is_beside.setdefault(op, True)
                elif place in role.after[place + 1]:
                    is_beside[op] = False
    for op in sorted(is_beside):
        firsts[:, op] = firsts[0, op - 1] if is_beside[op] else op, firsts[1, op - 1]
    return firsts


def _rows_in(ranks: NDArray[Any], node: Node) -> Numbers:
    """For each group of a sample, the row of `ranks` that it is from."""
    own = rows_of(node)
    if isinstance(node, Transfers):
        keys, wanted = (
            ends[:, 0].astype(np.int64) << 32 | ends[:, 1] for ends in (ranks["gpu"], own)
        )
    else:
        keys, wanted = ranks["gpu"].ravel(), own[:, 0]
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order], wanted) + ordinals(wanted)]
    rows: Numbers = found // (len(keys) // len(ranks))
    return rows


def _stage(built: BuiltModel, ops: list[int], nodes: list[Node], packets: Sequence[float]) -> Stage:
    bundles = []
    for op, node in zip(ops, nodes, strict=True):
        pattern = built.pattern_of_op[op]
        bundles.append(pattern.first_bundle + pattern.bundle_of_row[_rows_in(pattern.ranks, node)])
    return Stage(ops, nodes, np.concatenate(bundles), float(sum(packets)), len(packets))


def whole_sample(
    scenario: Scenario, nodes: Sequence[Node], built: BuiltModel, stages: list[list[int]]
) -> Sample | None:
    """Those ops as they are, if they fit the budget."""
    patterns, spent = built.pattern_of_op, 0.0
    for ops in stages:
        spent += len(ops) * cost(nodes[ops[0]], scenario, patterns[ops[0]].ranks)
        if spent > ROUND_PACKETS:
            return None
    found, packets = [], built.model.ops["packets"]
    for ops in stages:
        sent = [packets[each[0]] for each in stages if patterns[each[0]] is patterns[ops[0]]]
        found.append(_stage(built, ops, [nodes[op] for op in ops], sent))
    return Sample(found, True, min(int(FULL_ROUNDS * ROUND_PACKETS / spent), MOST_ROUNDS))


def part_sample(
    scenario: Scenario,
    nodes: Sequence[Node],
    built: BuiltModel,
    op: int,
    beside: list[int],
    scores: Scores,
) -> Sample:
    """As much of one op as fits. `scores` says which ranks of its pattern matter most."""
    node, ranks, packets = nodes[op], built.pattern_of_op[op].ranks, built.model.ops["packets"][op]
    spent, order = cost(node, scenario, ranks), np.argsort(ranks["group"][:, 0])
    budget = ROUND_PACKETS / (_HUGE_CUT if len(beside) * spent > HUGE_PACKETS else 1)
    if spent > budget:
        node = _fewer(node, ranks[order], scores[order], scenario, budget)
    before = sizes_of(node, scenario.transport).packets
    if (spent := cost(node, scenario)) > budget:
        node, spent = _with_fewer_bytes(node, budget / spent), budget
    after, own = sizes_of(node, scenario.transport).packets, ranks_of(node, scenario.fabric)
    packets = packets * after / before if isinstance(node, Transfers) else after
    busiest = busiest_t0(
        np.concatenate([built.pattern_of_op[each].ranks.ravel() for each in beside])
    )
    fan = float(ranks["nic_out"].max() / max(1, own["nic_out"].max()))
    return Sample(
        [_stage(built, [op], [node], [packets])],
        False,
        min(int(FULL_ROUNDS * budget / spent), MOST_ROUNDS),
        fan,
        min(1, fan * busiest_t0(own) / max(1, busiest)),
        after / before,
    )


def shortened_beside(own: Sample, other: Sample, scenario: Scenario) -> Sample:
    """With messages so short that a round fits the budget, though the other op sends meanwhile."""
    (stage,), transport = own.stages, scenario.transport
    ranks, others = (
        np.concatenate([ranks_of(node, scenario.fabric).ravel() for node in each.stages[0].nodes])
        for each in (own, other)
    )
    before = sizes_of(stage.nodes[0], transport).packets
    nics = np.count_nonzero(np.bincount(others["gpu"], others["nic_out"]))
    part = ROUND_PACKETS / max(1, nics * before * np.bincount(ranks["gpu"], ranks["nic_out"]).max())
    if part >= 1:
        return own
    nodes = [_with_fewer_bytes(node, part) for node in stage.nodes]
    packets = stage.round_packets * sizes_of(nodes[0], transport).packets / before
    return own._replace(stages=[stage._replace(nodes=nodes, round_packets=packets)])
