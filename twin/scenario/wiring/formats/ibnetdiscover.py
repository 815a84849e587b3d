"""The topology file that rdma-core's `ibnetdiscover` prints.

Each node has a record: a line with its kind, its GUID and its description, and then a line for each
of its links. An adapter's description is its host's name and its own, unless nobody has set it.
"""

import re
from collections import Counter
from functools import cache

from twin.io.files import InputFile
from twin.scenario.wiring.listing import Listing

_ID = r'"([SHR]-[0-9A-Fa-f]+)"'
_NODE = re.compile(rf'(?i)\s*(Switch|Ca|Hca|Rt)\s+[0-9]+\s+{_ID}(?:[^"]*"(.*)")?')
_LINK = re.compile(rf"\s*\[([0-9]+)\][^\"]*{_ID}\[([0-9]+)\](.*)")
_IS_LINK = re.compile(r"\s*\[[0-9]")
_SPEED = re.compile(r"(?i)\b([0-9]{1,2})x([A-Z]+(?:10)?)\b")
_LANE_MBPS = {
    **{"SDR": 2000, "DDR": 4000, "QDR": 8000, "FDR10": 10_000, "FDR": 13_636},
    **{"EDR": 25_000, "HDR": 50_000, "NDR": 100_000, "XDR": 200_000},
}
"""What one lane carries, after its encoding."""
_FACTORY_TEXT = re.compile(r"(?i)^(MT[0-9]{4,5}|ConnectX|QLogic|Intel |HCA-[0-9])|Mellanox Tech|^$")
_MANAGED = re.compile(r"MF[0-9]+;([^:]+):[^/]*(?:/([LS][0-9]+))?.*")


def read_ibnetdiscover(file: InputFile) -> Listing | None:
    if not any(map(_NODE.match, file.head.splitlines())):
        return None
    descriptions: dict[str, str] = {}
    links, node = [], ""
    for line, text in enumerate(file.lines(), 1):
        if link := _LINK.match(text):
            if not node:
                raise file.refusal("has a link before any Switch or Ca line", line)
            port, peer, peer_port, comment = link.groups()
            speed = comment[comment.rfind('"') + 1 :]
            links.append((line, node, port, peer, peer_port, speed[speed.find("x") - 2 :]))
        elif record := _NODE.match(text):
            node = record[2]
            descriptions[node] = (record[3] or "").strip()
        elif _IS_LINK.match(text):
            raise file.refusal(f"{text.strip()[:60]!r} is not a whole link", line)
    listing = Listing(file, is_discovered=True)
    ports = Counter(link[1] for link in links)
    names = _switch_names(descriptions, listing) | _adapter_names(descriptions, ports, listing)
    rate_bps = cache(_rate_bps)
    for line, node, port, peer, peer_port, speed in links:
        if peer not in names:
            raise file.refusal(f"{peer} has no record of its own; the file is cut short", line)
        (device, prefix), (far, far_prefix) = names[node], names[peer]
        if device and far:
            own, other = _port(prefix, port, ports[node]), _port(far_prefix, peer_port, ports[peer])
            try:
                listing.rows.append((line, device, own, far, other, rate_bps(speed)))
            except ValueError as refusal:
                raise file.refusal(str(refusal), line) from None
    return listing


def _port(adapter: str, number: str, ports: int) -> str:
    if not adapter:
        return number
    return adapter if (ports, number) == (1, "1") else f"{adapter}/{number}"


def _plain(text: str) -> str:
    return re.sub(r"[\s/:*,\[\]]+", "-", text).strip("-")


def _switch_names(descriptions: dict[str, str], listing: Listing) -> dict[str, tuple[str, str]]:
    """A switch goes by its GUID unless its description is its own."""
    names = {}
    for node, text in descriptions.items():
        if node[0] in "Ss":
            managed = _MANAGED.fullmatch(text)
            text = "-".join(filter(None, managed.groups())) if managed else text
            names[node] = "" if _FACTORY_TEXT.search(text) else _plain(text)
    uses = Counter(name.lower() for name in names.values())
    names = {node: own if own and uses[own.lower()] == 1 else node for node, own in names.items()}
    listing.roles |= dict.fromkeys(map(str.lower, names.values()), "switch")
    return {node: (name, "") for node, name in names.items()}


def _adapter_names(
    descriptions: dict[str, str], ports: Counter[str], listing: Listing
) -> dict[str, tuple[str, str]]:
    """Each adapter's host and its own name. SHARP's nodes and routers have no host."""
    names, sizes = {}, Counter[int]()
    texts = {node: text for node, text in descriptions.items() if node[0] not in "Ss"}
    uses = Counter(text.lower() for text in texts.values())
    for node, text in texts.items():
        host, _, adapter = text.partition(" ")
        if node[0] in "Rr" or "aggregation node" in text.lower():
            what = "router|routers" if node[0] in "Rr" else "SHARP aggregation node|nodes"
            listing.notes.left_out(what, node)
            names[node] = "", ""
        elif _FACTORY_TEXT.search(text):
            names[node], listing.roles[node.lower()] = (node, ""), "nameless"
        else:
            if host.lower().startswith("localhost"):  # These are of many hosts, so each counts.
                host = f"localhost-{node}"
            is_own = adapter.strip() and uses[text.lower()] == 1
            names[node] = _plain(host), _plain(adapter) if is_own else node
            listing.roles.setdefault(_plain(host).lower(), "end")
            sizes[ports[node]] += 1
    listing.nic_ports = max(sizes, key=sizes.__getitem__, default=None)
    return names


def _rate_bps(text: str) -> int:
    if not (speed := _SPEED.search(text)):
        return 0
    if speed[2].upper() not in _LANE_MBPS:
        raise ValueError(f"{speed[0]} is no speed from SDR to XDR")
    return int(speed[1]) * _LANE_MBPS[speed[2].upper()] * 10**6
