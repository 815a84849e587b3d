"""A containerlab topology, with links in the brief or the extended form."""

import re
from typing import Any

from twin.io.device_names import is_switch_name, role_by_name
from twin.io.files import InputFile
from twin.scenario.document import Parser
from twin.scenario.wiring.formats.documents import at, text_at
from twin.scenario.wiring.listing import Listing

_TOPOLOGY = re.compile(r"(?m)^[\"']?topology[\"']?\s*:")
_ROUTING_IMAGE = re.compile(r"(?i)frr|cumulus|sonic|bird|quagga|vyos")


def read_containerlab(file: InputFile) -> Listing | None:
    if not _TOPOLOGY.search(file.head):
        return None
    parser = Parser(str(file.path), numbered=True)
    topology, listing = at(parser.parse("".join(file.lines())), "topology"), Listing(file)
    nodes, links = at(topology, "nodes"), at(topology, "links")
    if not isinstance(nodes, dict):
        return None
    for name, node in nodes.items():
        kind, image = (_setting(topology, node, key).lower() for key in ("kind", "image"))
        image = image or text_at(topology, "kinds", kind, "image")
        is_end = kind == "linux" and not _ROUTING_IMAGE.search(image)
        if kind and (is_end or role_by_name(name.lower()) != "host" or is_switch_name(name)):
            listing.roles[name.lower()] = "end" if is_end and not is_switch_name(name) else "switch"
    for index, link in enumerate(links if isinstance(links, list) else ()):
        line = parser.lines.get(("topology", "links", index), 0)
        endpoints = at(link, "endpoints") or [at(link, "endpoint")]
        ends = [_end(each) for each in endpoints] if isinstance(endpoints, list) else []
        own = [end for end in ends if end[0] in nodes]
        is_outward = len(ends) == 1 or any(e[0] in ("host", "mgmt-net", "macvlan") for e in ends)
        if len(own) == 1 and is_outward:
            listing.notes.left_out("link|links out of the lab", ":".join(own[0]))
        elif len(own) == len(ends) == 2:
            listing.rows.append((line, *own[0], *own[1], 0))
        else:
            problem = 'a link needs two endpoints at listed nodes, as in ["leaf1:e1-1", "h1:eth1"]'
            raise file.refusal(problem, line)
    return listing


def _setting(topology: Any, node: Any, key: str) -> str:
    group = text_at(topology, "groups", text_at(node, "group"), key)
    return text_at(node, key) or group or text_at(topology, "defaults", key)


def _end(endpoint: Any) -> tuple[str, str]:
    if isinstance(endpoint, str):
        return endpoint.strip().partition(":")[::2]
    return text_at(endpoint, "node"), text_at(endpoint, "interface")
