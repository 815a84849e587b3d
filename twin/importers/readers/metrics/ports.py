"""The device and the port that a series' labels name."""

import re
from typing import NamedTuple

from twin.importers.readers.node_descriptions import described_node, port_of
from twin.io.device_names import PortId, device_name, is_host_port, outside_fabric, port_name

# Where a collector polls the switches, `host` or `instance` is the collector.
_DEVICE_LABELS = (
    *("hostname", "sysname", "switch", "agent_host", "source"),
    *("host", "node", "instance", "target"),
)
_PORT_LABELS = ("ifname", "interface", "interface_name", "port", "ifdescr", "name", "device")
_DESCRIPTIONS = ("local_name", "node_description", "node_desc", "hca", "switch")
_GUIDS = ("local_guid", "node_guid", "guid", "port_guid")
_NUMBERS = ("local_port", "port_number", "port_num", "port")
_EXPORTERS_POD = re.compile("(nvidia-)?dcgm-exporter")


class LabelledPort(NamedTuple):
    port: PortId
    is_host: bool


def first_label(labels: dict[str, str], names: tuple[str, ...]) -> str:
    return next(filter(None, map(labels.get, names)), "")


def labelled_device(labels: dict[str, str], first: tuple[str, ...] = ()) -> str:
    is_relayed = labels.get("target") and re.search(r":[0-9]+$", labels.get("instance", ""))
    names = (each for each in (*first, *_DEVICE_LABELS) if not (is_relayed and each == "instance"))
    values = (labels[each] for each in names if labels.get(each))
    return device_name(next((each for each in values if not _EXPORTERS_POD.match(each)), ""))


def labelled_guid(labels: dict[str, str]) -> str:
    guid = first_label(labels, _GUIDS)
    return guid if re.fullmatch("(0x)?[0-9a-fA-F]{1,16}", guid) else ""


def labelled_node(labels: dict[str, str]) -> PortId | None:
    """The node of a series that was read through the InfiniBand subnet."""
    guid, description = labelled_guid(labels), first_label(labels, _DESCRIPTIONS)
    is_described = guid or first_label(labels, _DESCRIPTIONS[:-1])
    return described_node(description, guid) if is_described else None


def labelled_port(labels: dict[str, str]) -> LabelledPort | str:
    """The port, or the reason to skip the series. The labels' names are in lower case."""
    number = first_label(labels, _NUMBERS)
    if (node := labelled_node(labels)) and (
        number or node.name or "hca" in labels.get("__name__", "")
    ):
        return LabelledPort(port_of(node, number or "1"), bool(node.name))
    adapter = labels.get("device", "")
    is_adapter = is_host_port(adapter) or labels.get("__name__", "").startswith("node_infiniband")
    if number.isdigit() and is_adapter and (host := labelled_device(labels)):
        return LabelledPort(port_of(PortId(host, adapter), number), True)
    port_label = next((name for name in _PORT_LABELS if labels.get(name)), None)
    device = labelled_device(labels, () if port_label == "device" else ("device",))
    if not device or not (port_label or labels.get("ifindex")):
        return "no device and port in its name"
    port = port_name(labels[port_label]) if port_label else f"ifindex{labels['ifindex']}"
    is_host = port_label == "device" and is_host_port(port)
    return outside_fabric(device, port, is_host) or LabelledPort(PortId(device, port), is_host)
