"""LLDP neighbours as JSON, in the forms of lldpd, the switch vendors and NAPALM.

No form names the device that printed it. That name comes from around the output: the key that it
is under, a `hostname` beside it, or else the file's name.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from twin.io.device_names import natural, port_name
from twin.io.files import Source
from twin.scenario.wiring.formats.documents import at, each, text_at
from twin.scenario.wiring.listing import Listing, Row

_MAC = re.compile(r"(?i)([0-9a-f]{2}[:-]){5}[0-9a-f]{2}|([0-9a-f]{4}\.){2}[0-9a-f]{4}")
_NAME_KEYS = ("hostname", "inventory_hostname", "host", "device", "switch", "node", "name")
_WRAPPERS = re.compile(
    r"(?i)results?|data|stdout|output|body|response|ins_api|outputs|devices|hosts|switches|.* .*"
    r"|(get_)?lldp.*"
)
_IN_FILE_NAME = re.compile(r"(?i)[-_ ]*(show|lldp(ctl|cli)?|neighbou?rs?|detail)[-_ ]*")
_DEEPEST = 8


class Neighbour(NamedTuple):
    port: str
    peer: str
    peer_port: str
    """LLDP's port ID, which may be a MAC address or an index."""
    description: str


def _lldpd(output: Any) -> Iterator[Neighbour]:
    """`lldpctl -f json` puts names in keys, and `-f json0` in values."""
    for entry in each(at(output, "interface")):
        is_json0 = isinstance(entry.get("name"), str)
        for port, value in [(entry["name"], entry)] if is_json0 else entry.items():
            for one in each(value):
                chassis = next(each(one.get("chassis")), {})
                is_keyed = len(chassis) == 1 and "id" not in chassis
                name = next(iter(chassis)) if is_keyed else text_at(chassis, "name", "value")
                words = text_at(one, "port", "descr") or text_at(one, "port", "descr", "value")
                yield Neighbour(port, name, text_at(one, "port", "id", "value"), words)


def _eos(output: Any) -> Iterator[Neighbour]:
    for one in each(output) if isinstance(output, list) else ():
        port, peer = text_at(one, "port"), text_at(one, "neighborDevice")
        yield Neighbour(port, peer, text_at(one, "neighborPort"), "")
    for port, entry in output.items() if isinstance(output, dict) else ():
        for one in each(at(entry, "lldpNeighborInfo")):
            far = one.get("neighborInterfaceInfo")
            peer_port = text_at(far, "interfaceId_v2") or text_at(far, "interfaceId")
            words = text_at(far, "interfaceDescription")
            yield Neighbour(port, text_at(one, "systemName"), peer_port, words)


def _nxos(output: Any) -> Iterator[Neighbour]:
    for table in each(output):
        for one in each(table.get("ROW_nbor") or table.get("ROW_nbor_detail")):
            peer = text_at(one, "sys_name") or text_at(one, "chassis_id")
            port, words = text_at(one, "l_port_id"), text_at(one, "port_desc")
            yield Neighbour(port, peer, text_at(one, "port_id"), words)


def _junos(output: Any) -> Iterator[Neighbour]:
    keys = ("local-interface", "local-port-id", "remote-system-name", "remote-port-id")
    for one in each(at(output, "lldp-neighbor-information")):
        name, port, peer, peer_port = (text_at(one, f"lldp-{key}", "data") for key in keys)
        words = text_at(one, "lldp-remote-port-description", "data")
        yield Neighbour(name or port, peer, peer_port, words)


def _openconfig(output: Any) -> Iterator[Neighbour]:
    for interface in each(at(output, "interface") or at(output, "interfaces", "interface")):
        for one in each(at(interface, "neighbors", "neighbor")):
            keys = ("system-name", "port-id", "port-description")
            yield Neighbour(text_at(interface, "name"), *(text_at(one, "state", k) for k in keys))


def _by_port(output: dict[str, Any]) -> Iterator[Neighbour]:
    """NVUE and NAPALM have nothing around their ports."""
    for port, entry in output.items():
        neighbours = at(entry, "lldp", "neighbor")
        for name, one in neighbours.items() if isinstance(neighbours, dict) else ():
            peer_port = text_at(one, "port", "name") or text_at(one, "port", "id")
            peer = text_at(one, "chassis", "system-name") or name
            yield Neighbour(port, peer, peer_port, text_at(one, "port", "description"))
        for one in each(entry) if isinstance(entry, list) else ():
            if peer_port := text_at(one, "remote_port") or text_at(one, "port"):
                peer = text_at(one, "remote_system_name") or text_at(one, "hostname")
                yield Neighbour(port, peer, peer_port, text_at(one, "remote_port_description"))


_FORMS: dict[str, Callable[[Any], Iterator[Neighbour]]] = {
    "lldp": _lldpd,
    "lldpNeighbors": _eos,
    "TABLE_nbor": _nxos,
    "TABLE_nbor_detail": _nxos,
    "lldp-neighbors-information": _junos,
    "openconfig-lldp:lldp": _openconfig,
    "openconfig-lldp:interfaces": _openconfig,
}
"""By the key that an output has at its top."""


def _neighbours(value: Any, device: str, depth: int = 0) -> Iterator[tuple[str, Neighbour]]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):  # Collectors keep an output as text.
            value = json.loads(value)
    if depth > _DEEPEST:
        return
    for item in value if isinstance(value, list) else ():
        yield from _neighbours(item, device, depth + 1)
    if not isinstance(value, dict):
        return
    device = next((value[k] for k in _NAME_KEYS if isinstance(value.get(k), str)), device)
    found = [one for key, read in _FORMS.items() if key in value for one in read(value[key])]
    if found := found or [one for one in _by_port(value) if one.peer]:
        yield from ((device, one) for one in found)
        return
    for key, inner in value.items():
        is_name = not device and not _WRAPPERS.fullmatch(key)
        yield from _neighbours(inner, key if is_name else device, depth + 1)


def device_of_file(name: str) -> str:
    return _IN_FILE_NAME.sub("", name.partition(".")[0])


def read_lldp(file: Source, documents: list[Any]) -> Listing | None:
    listing, heard = Listing(file, is_discovered=True), defaultdict(set)
    for number, document in enumerate(documents):
        for device, one in _neighbours(document, ""):
            if not (device := device or ("" if number else device_of_file(file.path.name))):
                raise file.refusal(
                    "has LLDP neighbours, but not the device whose they are. Put each output under "
                    'its name, as in {"leaf01": {...}}, or in a folder of files like leaf01.json'
                )
            heard[device, one.port.removesuffix(".0")].add(one)
    seen = {}
    for (device, port), all_heard in heard.items():
        named = {(one.peer.lower(), one.peer_port): one for one in all_heard if _is_name(one.peer)}
        if len(named) == 1:
            seen[device, port] = named.popitem()[1]
        else:
            what = "with several neighbours" if named else "whose neighbour has no name"
            listing.notes.left_out(f"port|ports {what}", f"{device}:{port}")
    listing.rows += _rows(seen)
    return listing if heard else None


def _rows(seen: dict[tuple[str, str], Neighbour]) -> Iterator[Row]:
    """Where a port ID is a MAC address or an index, the far end's own report names that port.
    Failing that, the description does. Cables that neither tells apart pair up in order."""
    unsure = {end: one for end, one in seen.items() if not _is_name(one.peer_port)}
    named = (one for one in seen.values() if _is_name(one.peer_port)) if unsure else ()
    known = {_key(one.peer, one.peer_port) for one in named}
    for (device, port), one in seen.items():
        if (device, port) not in unsure:
            yield 0, device, port, one.peer, one.peer_port.removesuffix(".0"), 0
    pairs: defaultdict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for (device, port), one in sorted(unsure.items(), key=lambda item: natural(item[0])):
        if (near := _key(device, port)) not in known:
            is_name = re.fullmatch(r"[A-Za-z][\w/:.-]{0,20}[0-9]", one.description)
            guess = one.description.removesuffix(".0") if is_name else one.peer_port
            pairs[near[0], _key(one.peer, "")[0]][near[1]] = 0, device, port, one.peer, guess, 0
    for (near_name, far_name), own in pairs.items():
        others = pairs.get((far_name, near_name), {}) if near_name != far_name else {}
        for port, row in list(own.items()):
            if other := others.pop(port_name(row[4]), None):
                yield *own.pop(port)[:3], *other[1:3], 0
        for row in own.values():
            yield (*row[:3], *others.pop(next(iter(others)))[1:3], 0) if others else row
        own.clear()


def _is_name(text: str) -> bool:
    return bool(text) and text != "null" and not text.isdecimal() and not _MAC.fullmatch(text)


def _key(device: str, port: str) -> tuple[str, str]:
    return device.lower().partition(".")[0], port_name(port.removesuffix(".0"))
