"""The devices and ports that a row of an incident sheet names."""

import re
from collections.abc import Sequence

from twin.importers.readers.sheets.columns import NOTHING, SheetRow
from twin.importers.readers.sheets.words import LINK, WHOLE_DEVICE, Cell, kind_in
from twin.io import limits
from twin.io.device_names import PORT_NAME, PortId, device_name, lane_number, port_name
from twin.io.hostlists import expand_hostlist

_MOST_IN_A_RANGE = 1024
_FAR_END = re.compile(r"(?i)peer|remote|neighbo|dest|\bfar\b|\bto\b")
_REMARK = re.compile(r" ?\([^()]*\)")
_BETWEEN_ITEMS = re.compile(r"[,;&+](?![^\[\]]*\])| and | / ")
_BETWEEN_NAMES = re.compile(r"(?<=[0-9]) (?=[A-Za-z]\S*[0-9])")
_BETWEEN_ENDS = re.compile(r" ?(?:<-*>|<=+>|-+>|[↔→]) ?| (?:[-\u2013]+|to) ")
_WITH_PORT = re.compile(
    rf"(?i)(\S+?)(?::? port |[ :/]+|: )({PORT_NAME}(?:-[0-9]+)?|(?<=:)[\w/-]*\[[0-9,-]+\][0-9/]*)"
)
_PORT_RANGE = re.compile(
    r"(?i)(.*?)(?<![0-9])([0-9]{1,6})(?: ?[-\u2013] ?|\.\.| to )\1?([0-9]{1,6})"
)


def named_ports(row: SheetRow, subject: Cell, notes: Sequence[Cell]) -> list[PortId]:
    """The ports that a row names, or devices with an empty port. `subject` names the fault."""
    # A column under a title such as `Uplink` or `NIC` is known by its cells.
    untitled = (
        cell
        for cell in row.others["unread"]
        if re.match(rf"(?i){PORT_NAME}\b", cell.text) and not _FAR_END.search(cell.title)
    )
    ports = row.cells["port"] if row.text("port") else next(untitled, row.cells["port"])
    named = _in_columns(row.cells["device"], ports)
    is_whole = kind_in(subject.words) == "reboot" or WHOLE_DEVICE.search(subject.words)
    if is_whole or any(port.name for port in named):
        return named
    told = _in_words([subject, *notes] if LINK.search(subject.words) else [subject])
    return _each_with_each(subject, [port.device for port in named], told)


def _each_with_each(cell: Cell, devices: list[str], ports: list[str]) -> list[PortId]:
    if len(devices) * len(ports) > limits.FAULTS:
        raise cell.unclear(f"names more ports than the limit of {limits.FAULTS:,} faults")
    return [PortId(device_name(device), port) for device in devices for port in ports or [""]]


def _in_columns(devices: Cell, ports: Cell) -> list[PortId]:
    listed = [name for item in _items(ports) for name in _ports(ports, item)]
    found: list[PortId] = []
    bare: list[str] = []
    for item in _items(devices):
        near, *far = _BETWEEN_ENDS.split(item)
        if match := _WITH_PORT.fullmatch(near):
            own = _listed(devices, match[1])
            found += _each_with_each(devices, own, _ports(devices, match[2]))
        elif far:
            raise devices.unclear("may be a link or a range; name one device, and its port if any")
        else:
            bare += (name for each in _BETWEEN_NAMES.split(item) for name in _listed(devices, each))
    return found + _each_with_each(devices, bare, listed)


def _in_words(cells: Sequence[Cell]) -> list[str]:
    """The ports of the first cell that names any, as `Ethernet8 down` does."""
    for cell in cells:
        items = re.findall(rf"(?i)(?<![\w-])(?<!\bto ){PORT_NAME}(?:-[0-9]+)?", cell.text)
        names = list(dict.fromkeys(name for item in items for name in _ports(cell, item)))
        if len(items) > 1 and len(names) > 1:
            raise cell.unclear("names several ports; put those that failed in a column titled port")
        if names:
            return names
    return []


def _items(cell: Cell) -> list[str]:
    if NOTHING.fullmatch(cell.text):
        return []
    parts = _BETWEEN_ITEMS.split(_REMARK.sub("", cell.text) or cell.text.strip("()"))
    return [each.strip(" .") for each in parts if each.strip(" .")]


def _ports(cell: Cell, item: str) -> list[str]:
    """`swp1-4` is four ports, and so is `swp[1-4]`."""
    if "[" in item:
        return list(map(port_name, _listed(cell, item)))
    if not (match := _PORT_RANGE.fullmatch(item)) or re.search(r"[0-9]-$", match[1]):
        return [port_name(each) for each in _BETWEEN_NAMES.split(item)]
    names = [port_name(match[1] + number) for number in _numbers(cell, match[2], match[3])]
    lanes = [lane_number(names[0]), lane_number(names[-1])]
    if all(lane is not None and lane % 4 == 0 for lane in lanes):
        raise cell.unclear("may count ports or their lanes; list the ports")
    return names


def _listed(cell: Cell, item: str) -> list[str]:
    """`gpu[01-03,07]` is four hosts, as in Slurm."""
    try:
        names = expand_hostlist(item)
    except ValueError as refusal:
        raise cell.unclear(f"is no range of names: {refusal}") from None
    if len(names) > limits.FAULTS:
        raise cell.unclear(f"is no range of 1 to {limits.FAULTS:,} names")
    return names


def _numbers(cell: Cell, first: str, last: str) -> list[str]:
    numbers = range(int(first), int(last) + 1)
    if not 0 < len(numbers) <= _MOST_IN_A_RANGE:
        raise cell.unclear(f"is no range of 1 to {_MOST_IN_A_RANGE:,} names; list them")
    return [str(number).zfill(len(first)) for number in numbers]
