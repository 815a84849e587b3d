"""The topology graph of NVIDIA NetQ. It groups nodes by tier, and links by their two nodes."""

from typing import Any

from twin.io.files import InputFile
from twin.scenario.wiring.formats.documents import each, text_at
from twin.scenario.wiring.listing import DeviceRole, Listing

_ROLES: dict[str, DeviceRole] = {"switch": "switch", "host": "end", "server": "end"}


def read_netq(file: InputFile, documents: list[Any]) -> Listing | None:
    graphs = [g for document in documents for g in each(document) if {"nodes", "links"} <= g.keys()]
    listing = Listing(file, is_discovered=True)
    for graph in graphs:
        names = {}
        for tier in each(graph["nodes"]):
            for node in each(tier.get("compounded_nodes") or tier):
                name = names[text_at(node, "id")] = text_at(node, "name")
                if role := _ROLES.get(text_at(node, "device_type")):
                    listing.roles[name.lower()] = role
        for group in each(graph["links"]):
            if not group.keys() & {"interfaces", "compounded_links"}:
                return None
            for link in each(group.get("compounded_links") or group):
                ends = [
                    (names.get(text_at(end, "node"), ""), text_at(end, "interface"))
                    for end in each(link.get("interfaces"))
                ]
                if len(ends) != 2 or not all(ends[0] + ends[1]):
                    name = text_at(link, "id")[:80] or f"after {len(listing.rows):,} others"
                    raise file.refusal(f"the link {name} lacks a listed node or its interface")
                listing.rows.append((0, *ends[0], *ends[1], 0))
    return listing if graphs else None
