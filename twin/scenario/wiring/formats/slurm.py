"""Slurm's `topology.conf`, `topology.yaml` or `scontrol show topology`: a tree, blocks or both."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from twin.io.files import InputFile
from twin.io.hostlists import MOST_NAMES, expand_hostlist
from twin.scenario.document import Parser
from twin.scenario.wiring.formats.documents import at, each, text_at

_RECORD = re.compile(r"(?im)^\s*(SwitchName|BlockName)\s*=")
_IN_YAML = re.compile(r"(?m)^[ -]+(tree|block):\s+(switches|blocks|block_sizes):")
_SETTING = re.compile(r'\b(\w+)\s*=\s*("[^"]*"|(?:[^\s,]|,\s*(?!\w+\s*=))*)')
_IS_SETTING = re.compile(r"(?i)\b(SwitchName|BlockName|Nodes|Switches)\s*=|^\s*Include\s")
_MOST_LISTED = 16 * MOST_NAMES


@dataclass
class SlurmTopology:
    file: InputFile
    leaves: dict[str, list[str]] = field(default_factory=dict)
    """The hosts of each switch that has no switches under it."""
    children: dict[str, list[str]] = field(default_factory=dict)
    blocks: dict[str, list[str]] = field(default_factory=dict)

    @property
    def hosts(self) -> list[str]:
        groups = (*self.leaves.values(), *self.blocks.values())
        return list(dict.fromkeys(host for own in groups for host in own))


def read_slurm(file: InputFile) -> SlurmTopology | None:
    if not ((is_conf := _RECORD.search(file.head)) or _IN_YAML.search(file.head)):
        return None
    topology, lines, listed = SlurmTopology(file), dict[str, int](), 0
    for line, text in _statements(file) if is_conf else _from_yaml(file):
        if not _IS_SETTING.search(text):
            continue
        settings = {key.lower(): value.strip('"') for key, value in _SETTING.findall(text)}
        name = settings.get("switchname") or settings.get("blockname")
        if not name or _SETTING.sub("", text).strip(" \t\n,;"):
            problem = "is not like SwitchName=s1 Nodes=n[1-8] or BlockName=b1 Nodes=n[1-8]"
            raise file.refusal(f"{text.strip()[:60]!r} {problem}", line)
        if name in lines:
            raise file.refusal(f"{name} is already on line {lines[name]}", line)
        lines[name] = line
        below = settings.get("switches", "").replace("(null)", "")
        try:
            members = expand_hostlist(below or settings.get("nodes", "").replace("(null)", ""))
        except ValueError as refusal:
            raise file.refusal(str(refusal), line) from None
        if odd := [one for one in (name, *members) if not re.fullmatch(r"[\w.+-]+", one)]:
            raise file.refusal(f"{odd[0][:60]!r} is no name or hostlist like srv[1-8]", line)
        if (listed := listed + len(members)) > _MOST_LISTED:
            raise file.refusal(f"lists more than the limit of {_MOST_LISTED:,} names", line)
        if "blockname" in settings:
            topology.blocks[name] = members
        else:
            (topology.children if below else topology.leaves)[name] = members
    for name, children in topology.children.items():
        if unknown := [child for child in children if child not in lines]:
            raise file.refusal(f"{name} has {unknown[0]}, which has no line", lines[name])
    if not any((*topology.leaves.values(), *topology.blocks.values())):
        raise file.refusal("lists no nodes")
    return topology


def _statements(file: InputFile) -> Iterator[tuple[int, str]]:
    """Lines without comments. A backslash at the end of one joins the next to it."""
    pending: list[str] = []
    for line, text in enumerate(file.lines(), 1):
        text = text.partition("#")[0].rstrip()
        pending.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            yield line + 1 - len(pending), "".join(pending)
            pending = []
    if pending:
        yield line + 1 - len(pending), "".join(pending)


def _from_yaml(file: InputFile) -> Iterator[tuple[int, str]]:
    """The cluster's default topology, or else the first, as statements of `topology.conf`."""
    parser = Parser(str(file.path), numbered=True)
    listed = list(each(parser.parse("".join(file.lines()))))
    defaults = (text_at(one, "cluster_default").lower() == "true" for one in listed)
    number = next((n for n, is_default in enumerate(defaults) if is_default), 0)
    for plugin, items, noun in (("tree", "switches", "switch"), ("block", "blocks", "block")):
        for index, item in enumerate(each(at(listed[number:], plugin, items))):
            keys = {f"{noun}Name": noun, "Switches": "children", "Nodes": "nodes"}
            text = " ".join(f'{key}="{text_at(item, own)}"' for key, own in keys.items())
            yield parser.lines.get((number, plugin, items, index), 0), text
