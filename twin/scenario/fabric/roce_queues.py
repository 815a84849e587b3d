"""The switches' buffers and ECN thresholds under RoCEv2 and InfiniBand."""

from twin.scenario.fabric.hardware import switch_model
from twin.scenario.fabric.queues import resolve_queues
from twin.scenario.fabric.section import Fabric
from twin.scenario.problems import Problems
from twin.scenario.transport.section import TransportSettings
from twin.units import SECOND, SIZE

MOST_BUFFER_BYTES = 512 * 10**6


def loop_bytes(fabric: Fabric, mtu_bytes: int) -> int:
    """The most bytes that can reach a port after it has decided to stop its neighbour.

    That is what a link carries in the time there and back, through both pipelines, and four
    packets: the one that filled the buffer, one under way at each end, and one to spare.
    """
    topology, below_ps, bits = fabric.topology, 2 * fabric.nic_latency_ps, 0
    for height, tier in enumerate((*topology.by_tier, topology.by_tier[-1])):  # and any above
        loop_ps, below_ps = 2 * tier.latency_ps + below_ps + tier.pipeline_ps, tier.pipeline_ps
        bits = max(bits, loop_ps * topology.fastest_rate_bps(height) // SECOND)
    return bits // 8 + 4 * packet_bytes(mtu_bytes)


def packet_bytes(mtu_bytes: int) -> int:
    """An upper bound on the size of any packet."""
    return mtu_bytes + 256


def of_roce(transport: TransportSettings, given: Fabric, problems: Problems) -> Fabric:
    """The fabric with its switch model's buffer and ECN thresholds."""
    model = switch_model(given.switch)
    fabric = given.with_defaults(
        trimming=False,
        ecn_last_hop=True,
        shared_buffer_bytes=model.buffer_bytes,
        shared_buffer_alpha=1 / 8 if transport.is_lossless else 1.0,
    )
    alpha, buffer_bytes = (
        fabric.shared_buffer_alpha,
        fabric.shared_buffer_bytes or model.buffer_bytes,
    )
    room_bytes = int(buffer_bytes * alpha / (1 + alpha))
    if fabric.given("queue_bytes"):
        room_bytes = min(room_bytes, fabric.queue_bytes)
    # A default moves, in proportion, to stay within a small queue or clear of a given threshold.
    ratio = model.ecn.max_bytes / model.ecn.min_bytes
    high = max(1, min(model.ecn.max_bytes, room_bytes * 4 // 5))
    low = round(high / ratio)
    if fabric.given("ecn_max_bytes") and fabric.ecn_max_bytes <= low:
        low = int(fabric.ecn_max_bytes / ratio)
    if fabric.given("ecn_min_bytes") and fabric.ecn_min_bytes >= high:
        high = min(int(fabric.ecn_min_bytes * ratio), MOST_BUFFER_BYTES)
    fabric = fabric.with_defaults(ecn_min_bytes=low, ecn_max_bytes=high)
    return _settled(transport, given, fabric, problems)


def of_infiniband(transport: TransportSettings, given: Fabric, problems: Problems) -> Fabric:
    queue_bytes = min(2 * loop_bytes(given, transport.mtu_bytes), MOST_BUFFER_BYTES)
    fabric = given.with_defaults(trimming=False, queue_bytes=queue_bytes)
    return _settled(transport, given, fabric, problems)


def _settled(
    transport: TransportSettings, given: Fabric, fabric: Fabric, problems: Problems
) -> Fabric:
    """Fixes the keys of `fabric` that these kinds have no use for, and refuses other values."""
    fabric = resolve_queues(fabric, transport.mtu_bytes, problems)
    fixed: dict[str, object] = {"trimming": False}
    if transport.has_link_credits:
        fixed |= dict.fromkeys(("ecn_min_bytes", "ecn_max_bytes"), fabric.queue_bytes)
        fixed |= {"ecn_last_hop": False, "shared_buffer_bytes": None}
        if fabric.queue_bytes < 2 * packet_bytes(transport.mtu_bytes):
            least = SIZE.write(2 * packet_bytes(transport.mtu_bytes))
            problems.add(("fabric", "queue"), f"must be at least {least} with link credits")
    if transport.is_lossless or not given.given("trim_min_bytes"):
        fixed["trim_min_bytes"] = fabric.queue_bytes
    for name, value in fixed.items():
        if given.given(name) and getattr(given, name) != value:
            key = Fabric.model_fields[name].alias or name
            setting = "PFC" if name == "trim_min_bytes" else f"`transport.kind: {transport.kind}`"
            problems.add(("fabric", key), f"has no effect with {setting}; leave it out")
    return fabric.model_copy(update=fixed)
