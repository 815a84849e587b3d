"""What a workload must send and how long that must take, from its definition alone."""

from collections import Counter

from tests.fuzz.paths import Paths
from twin.engine.plan import program_of

SECOND_PS = 10**12
_CLEAR_TO_SEND_BYTES = 64


def wire_ps(fabric, size_bytes):
    """The time for that payload to leave a NIC by all its ports, with no headers."""
    return size_bytes * 8 * SECOND_PS // (fabric.planes * fabric.link_rate_bps)


def round_trip_ps(fabric, links):
    """There and back over so many links, for a packet of no size."""
    trunk_ps = min(tier.latency_ps for tier in fabric.topology.by_tier[1:])
    pipeline_ps = min(tier.pipeline_ps for tier in fabric.topology.by_tier)
    hops_ps = 2 * fabric.link_latency_ps + (links - 2) * (trunk_ps + pipeline_ps)
    return 2 * (hops_ps + fabric.switch_latency_ps + 2 * fabric.nic_latency_ps)


def _nodes(fabric, *gpus):
    return len({gpu // fabric.gpus_per_node for gpu in gpus})


def _may_use_nvlink(op, fabric):
    if op.op == "flows":
        return any(_nodes(fabric, flow.source, flow.destination) == 1 for flow in op.flows)
    members = op.members(fabric.gpus)
    return _nodes(fabric, *members) < len(members)


def least_flow_ps(fabric, source, destination, size_bytes):
    if _nodes(fabric, source, destination) == 1:
        return fabric.nvlink_latency_ps + size_bytes * 8 * SECOND_PS // fabric.nvlink_rate_bps - 2
    links = Paths(fabric).links_between(source, destination)
    return round_trip_ps(fabric, links) + wire_ps(fabric, size_bytes)


def _groups(op, gpus):
    """How many groups, and how many ranks in each."""
    count = len(op.members(gpus))
    return count // (op.group_size or count), op.group_size or count


def _op_bytes(op, fabric):
    if op.op == "flows":
        remote = (flow for flow in op.flows if _nodes(fabric, flow.source, flow.destination) > 1)
        return (sum(flow.size_bytes for flow in remote),) * 2
    if op.op == "compute" or _nodes(fabric, *op.members(fabric.gpus)) == 1:
        return 0, 0
    least, most = _group_bytes(op, fabric.gpus)
    return 0 if _may_use_nvlink(op, fabric) else least, most


def _group_bytes(op, gpus):
    groups, n = _groups(op, gpus)
    if op.op == "moe":
        # One rank's worth of copies stays at home, give or take a copy of rounding on each rank.
        copies, both_ways_bytes = (n - 1) * op.tokens * op.top_k, groups * 4 * op.hidden
        return max(0, copies - n) * both_ways_bytes, (copies + n) * both_ways_bytes
    buffers = {"permutation": n, "all_reduce": 2 * (n - 1)}.get(op.op, n - 1)
    return (groups * buffers * op.size_bytes,) * 2


def step_bytes(scenario):
    """The least and the most that cross the fabric in a step. MoE and NVLink make them differ."""
    bounds = [_op_bytes(op, scenario.fabric) for op in scenario.workload.step]
    least, most = map(sum, zip(*bounds, strict=True))
    if most and scenario.workload.library == "nccl":  # Flags at most double a piece.
        most = 2 * most + _CLEAR_TO_SEND_BYTES * sum(map(_most_pieces, program_of(scenario).nodes))
    return least, most


def _most_pieces(node):
    if not getattr(node, "channels", None):
        return 0
    ranks, n, channels = len(node.groups.members), node.groups.size, node.channels
    if node.name.startswith("moe"):
        return ranks * n * (channels.count + node.copies * node.token_bytes // channels.piece_bytes)
    return 2 * ranks * node.slices * (1 if node.is_tree else n - 1)


def _least_sent_bytes(op, n):
    if op.op == "moe":
        return 0
    if op.op == "permutation" or op.algorithm in ("tree", "nvls"):
        return op.size_bytes
    least_bytes = (1 + (op.op == "all_reduce")) * (n - 1) * (op.size_bytes // n)
    return least_bytes if op.algorithm else min(least_bytes, op.size_bytes)


def _least_op_ps(op, fabric):
    """For each rank. An op is not over until what the rank sent has been acknowledged."""
    if op.op == "compute":
        return dict.fromkeys(op.members(fabric.gpus), 1 if op.jitter else op.time_ps)
    trip_ps = round_trip_ps(
        fabric, 4 if fabric.topology.is_fat_tree and fabric.gpus_per_t0 == 1 else 2
    )
    if _may_use_nvlink(op, fabric):
        # Its bytes count as if they could all take the quicker way, or both at once.
        trip_ps = min(trip_ps, fabric.nvlink_latency_ps)
        rate_bps = fabric.planes * fabric.link_rate_bps + fabric.nvlink_rate_bps
        fabric = fabric.model_copy(update={"planes": 1, "link_rate_bps": rate_bps})
    if op.op == "flows":
        sent = Counter()
        for flow in op.flows:
            sent[flow.source] += flow.size_bytes
        return {rank: trip_ps + wire_ps(fabric, total) for rank, total in sent.items()}
    _, n = _groups(op, fabric.gpus)
    least_ps = trip_ps + wire_ps(fabric, _least_sent_bytes(op, n))
    return dict.fromkeys(op.members(fabric.gpus), least_ps) if n > 1 else {}


def least_step_ps(scenario):
    """What the busiest rank needs for its ops, one after another."""
    busy_ps = Counter()
    for op in scenario.workload.step:
        busy_ps.update(_least_op_ps(op, scenario.fabric))
    return max(busy_ps.values(), default=0)
