"""The devices and ports behind InfiniBand's node descriptions, GUIDs and LIDs."""

import re

from twin.io.device_names import PortId, device_name, port_name, switch_port_number

_MANAGED = re.compile(r"MF0;([^:]+):[^/]*((?:/\w+)*)")
_ADAPTER = re.compile(r"([\w.-]+?)[ ./]+((?:mlx[0-9]_|HCA-|hfi1_|ib[ps]?|U)[0-9]\w*)")


def guid_name(guid: str) -> str:
    return f"0x{int(guid, 16):016x}"


def lid_name(lid: int) -> str:
    return f"lid{lid}"


def described_node(description: str, guid: str) -> PortId:
    """A switch, or an adapter with its host. One without a name of its own goes by its GUID.

    A managed switch is like MF0;leaf01:MQM9700/U1, and a director's chip has its slot before U1.
    Unmanaged ones all have their model for a description.
    """
    description = description.strip("\"' ")
    if managed := _MANAGED.fullmatch(description):
        return PortId(
            device_name(managed[1] + managed[2].removesuffix("/U1").replace("/", "-")), ""
        )
    if adapter := _ADAPTER.fullmatch(description):
        return PortId(device_name(adapter[1]), port_name(adapter[2]))
    is_name = re.fullmatch(r"[\w.-]+", description) or not guid
    return PortId(device_name(description) if is_name else guid_name(guid), "")


def port_of(node: PortId, number: str) -> PortId:
    """An adapter's first port has the adapter's name. `number` may be a label, such as 1/9/1."""
    if not node.name:
        return PortId(node.device, switch_port_number(number))
    number = number.rpartition("/")[2]
    return node if number == "1" else PortId(node.device, f"{node.name}/{number}")
