"""Records what a log's line tells of a GPU, an NVSwitch or the speed of a link."""

from collections.abc import Mapping

from twin.importers.counters import Counter, Quantity
from twin.importers.evidence import Evidence, GpuChange, GpuEvent, gpu_port, nic_port
from twin.importers.xids import judge_xid
from twin.io.device_names import PortId

_OFF_THE_BUS = 79


def record_hardware(
    evidence: Evidence, device: str, time_us: int, parts: Mapping[str, str]
) -> str | None:
    """Gives the reason, if the line tells of no fault. `parts` has the groups of its grammar."""
    if "available" in parts:
        nic = nic_port(device, parts["pci"])
        for quantity, part in (
            (Quantity.PCIE_SPEED, "available"),
            (Quantity.BEST_PCIE_SPEED, "capable"),
        ):
            evidence.readings_of(nic, "PCIe", Counter(quantity, scale=1e9)).add(
                time_us, float(parts[part])
            )
        return None
    if "sxid" in parts:
        if parts["severity"] != "Fatal":
            return "an SXid that is not fatal"
        where, change = PortId(device, ""), GpuChange.FAILED
        text = f"SXid {parts['sxid']}, fatal NVSwitch error"
    else:
        address = parts["gpu"].lower()
        where = gpu_port(device, address if address.count(":") > 1 else f"0000:{address}")
        evidence.gpus.add(where)
        if "minor" in parts:
            return None
        verdict, text = judge_xid(int(parts.get("xid", _OFF_THE_BUS)), parts.get("rest", ""))
        if verdict is None:
            return text
        change = verdict
    evidence.count_change(time_us)
    evidence.gpu_events.append(GpuEvent(where, time_us, change, text))
    return None


def record_speed(evidence: Evidence, port: PortId, time_us: int, bps: float) -> None:
    readings = evidence.readings_of(port, "logged speed", Counter(Quantity.SPEED))
    readings.add(time_us, bps)
    readings.are_changes = True
