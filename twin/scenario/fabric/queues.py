"""Fills in and checks the switches' queues, their buffer and their ECN thresholds."""

from twin.scenario.fabric.hardware import SWITCHES
from twin.scenario.fabric.section import MAX_QUEUE_BYTES, PRESET_BUFFER, Fabric
from twin.scenario.frames import DATA_OVERHEAD_BYTES
from twin.scenario.problems import Problems
from twin.units import SIZE


def resolve_queues(fabric: Fabric, mtu_bytes: int, problems: Problems) -> Fabric:
    packet = mtu_bytes + DATA_OVERHEAD_BYTES
    bdp = fabric.plane_bdp_bytes(mtu_bytes)
    wanted = max(bdp if fabric.trimming else 5 * bdp, 8 * packet)
    fabric = _resolve_shared_buffer(fabric, problems)
    if fabric.shared_buffer_bytes:
        alpha = fabric.shared_buffer_alpha
        wanted = int(fabric.shared_buffer_bytes * alpha / (1 + alpha))
        if wanted < packet:
            problems.add(
                ("fabric", "shared_buffer"), f"leaves a queue less than a packet, {packet}B"
            )
            return fabric
    fabric = fabric.with_defaults(queue_bytes=min(wanted, MAX_QUEUE_BYTES))
    queue = fabric.queue_bytes
    if queue < packet:
        problems.add(("fabric", "queue"), f"must hold one full packet, which is {packet}B")
        return fabric

    fabric = fabric.with_defaults(trim_min_bytes=max(queue * 4 // 5, packet))
    if not packet <= fabric.trim_min_bytes <= queue:
        message = f"must be from one full packet, {packet}B, to the queue, {SIZE.write(queue)}"
        problems.add(("fabric", "trim_min"), message)

    # A threshold that is given moves the other's default out of its way.
    low, high = min(bdp, queue) // 5, min(bdp, queue) * 4 // 5
    if fabric.given("ecn_max_bytes") and fabric.ecn_max_bytes <= low:
        low = fabric.ecn_max_bytes // 4
    if fabric.given("ecn_min_bytes") and fabric.ecn_min_bytes >= high:
        high = min(4 * fabric.ecn_min_bytes, queue)
    fabric = fabric.with_defaults(
        control_queue_bytes=2 * queue, ecn_min_bytes=low, ecn_max_bytes=high
    )
    for name, limit in (("queue", queue), ("ecn_max", fabric.ecn_max_bytes)):
        if fabric.ecn_min_bytes > limit:
            problems.add(("fabric", "ecn_min"), f"must be at most {name}, {SIZE.write(limit)}")
            break
    return fabric


def _resolve_shared_buffer(fabric: Fabric, problems: Problems) -> Fabric:
    if fabric.shared_buffer_bytes == PRESET_BUFFER:
        published = SWITCHES[fabric.switch].buffer_bytes if fabric.switch else None
        fabric = fabric.model_copy(update={"shared_buffer_bytes": published})
        if published is None:
            message = f"`preset` needs fabric.switch ({', '.join(SWITCHES)}); or give a size"
            problems.add(("fabric", "shared_buffer"), message)
    elif fabric.shared_buffer_bytes is None and fabric.given("shared_buffer_alpha"):
        message = "has no effect without shared_buffer; leave it out"
        problems.add(("fabric", "shared_buffer_alpha"), message)
    return fabric
