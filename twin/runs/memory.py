"""Whether a run fits the memory that this machine can give it."""

from twin.engine.estimate import Estimate, estimate
from twin.errors import OptionError
from twin.io.free_memory import available_bytes as available_bytes
from twin.scenario import Scenario, format_size, load
from twin.telemetry.wording import counted

_SMALLEST = {"fabric": {"gpus": 2}, "workload": {"step": [{"op": "all_reduce", "size": "8B"}]}}


def shortfall(scenario: Scenario, cost: Estimate, room_bytes: int) -> str | None:
    """Why the run does not fit, and what to change."""
    if cost.memory_bytes <= room_bytes:
        return None
    changes = ["lower fabric.gpus"]
    if cost.busiest_nic_qps > 8 * scenario.transport.qps_per_peer:
        changes.append(f"give ops a smaller group_size (they open {counted(cost.qps, 'QP')})")
    if scenario.transport.qps_per_peer > 1:
        changes.append("lower transport.qps_per_peer")
    if scenario.payload:
        changes.append("turn payload off")
    elsewhere = "spread the run over a cluster with --ray"
    if scenario.fidelity == "hybrid":  # Its flow model stays in this process.
        elsewhere = "run it on a larger machine"
    return (
        f"it needs about {format_size(cost.memory_bytes)} of memory, and "
        f"{format_size(room_bytes)} is available; {', '.join(changes)}, free some memory, "
        f"or {elsewhere}"
    )


def require_room(scenario: Scenario) -> None:
    if reason := shortfall(scenario, estimate(scenario), available_bytes()):
        raise OptionError(f"{scenario.name} does not fit this machine: {reason}")


def checkpoint_bytes(scenario: Scenario, idle_bytes: int, local: bool) -> int:
    """The memory for the shards' copies during a checkpoint. Ray makes one more on the way."""
    shards_bytes = estimate(scenario.without_faults()).memory_bytes
    shards_bytes -= estimate(load(_SMALLEST)).memory_bytes
    return (max(shards_bytes, 0) + idle_bytes) * (2 if local else 3)
