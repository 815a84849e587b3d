"""Reads the names that a fabric's elements have without `names`: the twin's, or a table's own."""

import re
from collections.abc import Collection, Container, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from twin.scenario.problems import closest
from twin.topology.graph import Numbers
from twin.topology.interface import Labels, Topology
from twin.topology.selections import ElementKind, Part, Selection, axis_of

TWINS_OWN = "twin."
"""Before a built-in name, this keeps the user's names and patterns from taking it."""
_INDEX = r"([0-9]{1,18}|\*)"
_PREFIXES: dict[str, ElementKind] = {
    "gpu": "gpu",
    "host": "host",
    "node": "node",
    "nic": "nic",
    "p": "plane",
}
_NUMBERED = re.compile(rf"({'|'.join(_PREFIXES)}){_INDEX}")
_SWITCH = re.compile(rf"p{_INDEX}-t([0-9]|\*)-{_INDEX}")
_WITHIN = re.compile(rf"([^/]+)/(?:gpu{_INDEX}|nic{_INDEX}(?:/p{_INDEX})?|p{_INDEX})")
_SUFFIX = re.compile(rf":\s*{_INDEX}\s*$")
_FORMS = (
    *("gpu{0}", "host{0}", "node{0}", "nic{0}", "p{0}", "p{0}-t0-{1}", "p{0}-t1-{1}"),
    *("nic{0}/p{1}", "p{0}-t0-{1}/p{0}-t1-{2}"),
)
_EXAMPLES = "nic7, gpu7, host1, node3, p3, p0-t0-3, p0-t1-3, nic7/p2 or p0-t0-1/p0-t1-5"


def _ends(body: str) -> list[str]:
    return [name.strip().lower() for name in body.split("/")]


def is_built_in(text: str) -> bool:
    """Whether a text has the form of an element's name, in whatever fabric."""
    ends = _ends(_SUFFIX.sub("", text.removeprefix(TWINS_OWN)))
    return len(ends) <= 3 and all(_NUMBERED.fullmatch(e) or _SWITCH.fullmatch(e) for e in ends)


def is_reserved(name: str) -> bool:
    """Whether `names` cannot have it. Scenarios are older than `host7`, so that form is free."""
    return is_built_in(name) and "host" not in name.lower()


def refused_names(names: Collection[str]) -> set[str]:
    """The reserved ones. Hosts like gpu001 are not, nor gpu100 beside them: the twin never pads."""
    numbered = {name: own for name in names if (own := re.fullmatch("([a-z]+)([0-9]+)", name))}
    widths = {(own[1], len(own[2])) for own in numbered.values() if re.match("0[0-9]", own[2])}
    hosts = {name for name, own in numbered.items() if (own[1], len(own[2])) in widths}
    return {name for name in names if name not in hosts and is_reserved(name)}


def unshadowed(name: str, names: Container[str]) -> str:
    """A spelling of an element's name that is none of the user's own: host07 for host7."""
    while name in names and (padded := re.sub("^host(?=[0-9]+$)", "host0", name)) != name:
        name = padded
    return TWINS_OWN + name if name in names and is_built_in(name) else name


def is_labelled(text: str, labels: Labels | None) -> bool:
    """Whether it starts with the name of a device in the fabric's cabling table."""
    return bool(labels and _labelled(re.split("[/:]", text.lower())[0].strip(), labels))


def unknown_target(text: str, names: Iterable[str]) -> str:
    guesses = list(names)
    numbers = re.findall(_INDEX, re.sub(r"t[0-9](?![0-9])", "", text.lower()))
    if "/" in text and len(numbers) == 4:
        del numbers[2]
    for form in _FORMS:
        if len(set(re.findall(r"\{.\}", form))) == len(numbers) and ("/" in form) == ("/" in text):
            guesses.append(form.format(*numbers))
    if run := re.fullmatch(r"(nic|gpu|host|node|p|p[0-9*]+-t[01]-)([0-9]+-[0-9]+)", text):
        return f"{text!r} is not a target; write a range in brackets: {run[1]}[{run[2]}]"
    if guess := closest(text, guesses):
        return f"{text!r} is not a target; did you mean {guess}?"
    return f"{text!r} is not a target; write one like {_EXAMPLES}, or add it to `names`"


def select(text: str, topology: Topology) -> Part:
    """Resolves a built-in name, or raises ValueError with what would be right."""
    labels = None if text.startswith(TWINS_OWN) else topology.labels
    text = text.removeprefix(TWINS_OWN)
    body, colon, suffix = (piece.strip() for piece in text.partition(":"))
    names, index = _ends(body), suffix if colon else None
    if not colon and (within := _within_host(text, "/".join(names), topology, labels)):
        return within
    if len(names) > 2:
        raise ValueError(f"there is no link {text}; a link has two ends")
    if labels and any(_labelled(name, labels) or _SWITCH.fullmatch(name) for name in names):
        return _in_table(text, names, index, topology, labels)
    ends = [_devices(name, topology) for name in names]
    kinds = sorted(end.kind for end in ends)
    if colon and (kinds != ["switch", "switch"] or not re.fullmatch(_INDEX, suffix)):
        raise ValueError(f"only a link between switches takes `:` and a number; write {body}")
    if kinds == ["plane"] and not topology.has_planes:
        raise ValueError(
            f"this fabric has no separate planes; name its switches, or the ports as nic*/{body}"
        )
    if len(ends) == 1:
        return Part(ends[0], "*" in text)
    heights = [_height(end, topology) for end in ends]
    lower, upper = ends if heights[0] <= heights[1] else ends[::-1]
    links: Selection | None
    if kinds == ["nic", "plane"]:
        links = topology.nic_links(lower.gpus, _span(upper.numbers, text))
    elif kinds in (["nic", "switch"], ["switch", "switch"]):
        links = topology.regular_links(lower, upper, index or "*")
    elif kinds in (["host", "switch"], ["node", "switch"]):
        links = None
    else:
        raise ValueError(f"there is no link {text}; links are like nic7/p2 or p0-t0-1/p0-t1-5")
    if links is None:
        return _links_between(text, names, [*map(topology.ports_of, ends)], index, topology)
    return Part(links, "*" in text, upper_end_first=ends[0] is upper)


def _within_host(text: str, name: str, topology: Topology, labels: Labels | None) -> Part | None:
    """Resolves a host's own GPU, NIC or port, as in host3/gpu1, dgx-01/nic1/p0 or host3/p0."""
    if not (match := _WITHIN.fullmatch(name)):
        return None
    holder, gpu, nic, *plane = match.groups()
    if labels and _labelled(holder, labels):
        if not (gpu or nic):
            return None
        gpus = _in_table(holder, [holder], None, topology, labels).selection.gpus
    else:
        is_host = re.fullmatch(rf"(host|node){_INDEX}", holder) or (holder[:3] == "nic" and gpu)
        is_host = is_host or (re.fullmatch("nic[0-9]+", holder) and nic)
        gpus = _devices(holder, topology).gpus if is_host else range(0)
    if not gpus:
        return None
    kind: ElementKind = "gpu" if gpu else "nic"
    if "*" in holder and (gpu or nic or "*") != "*":
        raise ValueError(f"{text} needs one host; for several, write a range, as in host[0-7]")
    own = axis_of(gpu or nic or "*", len(gpus), f"{holder}/{kind}{{}}")
    gpus, port = gpus[own.start : own.stop], plane[0] or plane[1]
    is_one = len(gpus) == 1 and port != "*"
    if port is None:
        return Part(topology.numbered(kind, gpus, "" if is_one else text), "*" in text)
    planes = axis_of(port, topology.planes, "p{}")
    return Part(topology.nic_links(gpus, planes, "" if is_one else text), "*" in text)


def _devices(name: str, topology: Topology) -> Selection:
    if switch := _SWITCH.fullmatch(name):
        return topology.switches_named(*switch.groups())
    if not (numbered := _NUMBERED.fullmatch(name)):
        raise ValueError(unknown_target(name, ()))
    prefix, index = numbered.groups()
    kind = _PREFIXES[prefix]
    count = topology.planes if kind == "plane" else topology.gpus // topology.gpus_in(kind)
    return topology.numbered(kind, axis_of(index, count, prefix + "{}"))


def _height(end: Selection, topology: Topology) -> int:
    """A switch's tier. A plane stands for its T0s, and hosts are below those."""
    if end.kind == "switch":
        return int(topology.graph.tiers[end.number(0)])
    return 0 if end.kind == "plane" else -1


def _span(numbers: Numbers, text: str) -> range:
    numbers = np.unique(numbers)
    if numbers[-1] - numbers[0] >= len(numbers):
        raise ValueError(f"{text} matches hosts that are not next to each other; write a list")
    return range(int(numbers[0]), int(numbers[-1]) + 1)


def _links_between(
    text: str, names: Sequence[str], ends: Sequence[Numbers], index: str | None, topology: Topology
) -> Part:
    """Finds the cables from one set of ports to another."""
    ports = ends[0][np.isin(topology.peers(ends[0]), ends[1])]
    if not len(ports):
        like = topology.link_name(int(ends[0][0]))
        raise ValueError(f"no link joins {names[0]} and {names[1]}; there is one like {like}")
    return _links_at(text, ports, index, topology)


def _links_at(text: str, ports: Numbers, index: str | None, topology: Topology) -> Part:
    peers = topology.peers(ports)
    lower = np.unique(np.minimum(ports, peers))
    if index not in (None, "*"):
        lower = _one_of_parallels(text, lower, str(index), topology)
    return Part(topology.listed("link", lower, text), "*" in text, bool(ports[0] > peers[0]))


def _one_of_parallels(text: str, lower: Numbers, index: str, topology: Topology) -> Numbers:
    """Picks the link with this index among the parallel links of each pair of switches."""
    graph = topology.graph
    if lower[0] < graph.nic_ports or not re.fullmatch(_INDEX, index):
        raise ValueError(f"only a link between switches takes `:`, and a number, unlike {text}")
    pairs = graph.switch_at(lower) * graph.switches + graph.switch_at(graph.peers_of(lower))
    order = np.argsort(pairs, kind="stable")
    places = np.arange(len(order)) - np.searchsorted(pairs[order], pairs[order])
    if int(index) > places.max():
        raise ValueError(f"there is no {text}; these links are numbered 0 to {places.max()}")
    return np.sort(lower[order[places == int(index)]])


def _labelled(name: str, labels: Labels) -> list[int]:
    """The devices that a name or a pattern stands for: hosts, and then switches."""
    if "*" not in name:
        return [labels.numbers[name]] if name in labels.numbers else []
    pattern = name.replace("[", "[[]").replace("?", "[?]")
    return [number for each, number in labels.numbers.items() if fnmatchcase(each, pattern)]


def scattered_hosts(pattern: str, labels: Labels) -> tuple[str, ...] | None:
    """The hosts that a pattern matches, unless they are a run, which makes one selection."""
    found = _labelled(pattern.lower(), labels)
    if not found or found[-1] >= len(labels.hosts) or found[-1] - found[0] < len(found):
        return None
    return tuple(labels.hosts[number] for number in found)


def _in_table(
    text: str, names: Sequence[str], suffix: str | None, topology: Topology, labels: Labels
) -> Part:
    """Resolves a table's devices, the links between two sets of them, or their ports by name."""
    ports, *far = (_ports_in_table(name, topology, labels) for name in names)
    if far:
        return _links_between(text, names, [ports, *far], suffix, topology)
    if suffix is not None:
        known = [labels.ports[port] for port in ports]
        ports = np.compress([suffix.lower() in ("*", each.lower()) for each in known], ports)
        if not len(ports):
            hint = f"did you mean {closest(suffix, known) or known[0]}?"
            raise ValueError(f"the cabling table has no port {text}; {hint}")
        return _links_at(text, ports, None, topology)
    if ports.min() >= topology.nic_ports:
        switches = np.unique(topology.graph.switch_at(ports))
        return Part(topology.listed("switch", switches, text), "*" in text)
    if ports.max() >= topology.nic_ports:
        raise ValueError(f"{text} matches both hosts and switches; name them apart")
    kinds: dict[int, ElementKind] = {topology.hosts: "host", topology.nodes: "node"}
    kind = "nic" if names[0].startswith("nic") else kinds.get(len(labels.hosts), "nic")
    span = _span(ports // topology.planes // topology.gpus_in(kind), text)
    return Part(topology.numbered(kind, span, text), "*" in text)


def _ports_in_table(name: str, topology: Topology, labels: Labels) -> Numbers:
    """All the ports of the devices that a name stands for. A plane stands for its downlinks."""
    if (found := np.array(_labelled(name, labels), np.int64)).size:
        hosts = len(labels.hosts)
        each = topology.nic_ports // hosts
        at_hosts = (found[found < hosts, None] * each + np.arange(each)).ravel()
        return np.append(at_hosts, topology.graph.ports_of(found[found >= hosts] - hosts))
    if (numbered := _NUMBERED.fullmatch(name)) and numbered[1] in ("nic", "p"):
        ports = topology.ports_of(_devices(name, topology))
        return ports if numbered[1] == "nic" else topology.peers(ports)
    guess = closest(name, (*labels.hosts, *labels.switches))
    hint = f"did you mean {guess}?" if guess else f"it has {labels.switches[0]}, say"
    raise ValueError(f"there is no {name} in the cabling table; {hint}")
