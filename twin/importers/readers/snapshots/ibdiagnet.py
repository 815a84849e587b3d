"""The files of ibdiagnet: its counters in .pm and .db_csv, and the slow links in its .log."""

import csv
import re

from twin.importers.counters import Counter, Quantity, counter_named
from twin.importers.readers.node_descriptions import described_node, guid_name, lid_name, port_of
from twin.importers.readers.snapshots.recorder import Recorder
from twin.io.device_names import PortId, device_name

PM = re.compile(r"Port=(\d+) Lid=(0x\w+) GUID=(0x[0-9a-f]+) .*Port Name=(.*)")
DATABASE = re.compile(r"START_(NODES|PM_INFO|LINKS)$")
LOG = re.compile(r"-[EWI]- (?:Link: |Discover|Port Counters|Ports counters|Speed / Width)")

_UNEXPECTED = re.compile(
    r"-[EW]- Link: (.+?)<-->(.+?) - Unexpected actual link (speed|width) (\S+)(.*)"
)
_UNNAMED = re.compile(r"S[0-9a-f]{16}/N([0-9a-f]{16})")
_USUAL_LANES = 4


def _node(path: str, guid: str = "") -> PortId:
    """Reads leaf01/U1/P5, gpu01/mlx5_0/P1 or, without a name, S.../N.../P5."""
    if unnamed := _UNNAMED.match(path):
        return PortId(guid_name(guid or unnamed[1]), "")
    if path.startswith("MF0;"):
        return described_node(re.sub(r"/P[\d/]+$", "", path), guid)
    system, *rest = re.sub(r"/(?=[LS]\d+/U)", "-", path).split("/")  # A director's chip
    is_adapter = rest and not re.fullmatch(r"U1|P\d+", rest[0])
    return (
        described_node(f"{system} {rest[0]}", guid)
        if is_adapter
        else PortId(device_name(system), "")
    )


def read_pm(out: Recorder) -> None:
    port = None
    for line in out.block.lines:
        if header := PM.match(line):
            number, lid, guid, path = header.groups()
            node = out.evidence.nodes.setdefault(guid_name(guid), _node(path, guid))
            out.evidence.nodes[lid_name(int(lid, 16))] = node
            port = port_of(node, number) if number != "0" else None
        elif port and (field := re.fullmatch(r"(\w+)=(0x[0-9a-f]+|\d+)", line)):
            out.count(port, field[1], field[2])


def read_database(out: Recorder) -> None:
    section, titles = "", list[str]()
    for line in out.block.lines:
        if line.startswith(("START_", "END_")):
            section, titles = match[1] if (match := DATABASE.match(line)) else "", []
        elif section and not titles:
            titles = line.split(",")
        elif section and line:
            cells = dict(zip(titles, next(csv.reader([line])), strict=False))
            try:
                _read_row(out, section, cells)
            except KeyError as title:
                raise out.file.refusal(f"a row of {section} has no {title}") from None


def _read_row(out: Recorder, section: str, cells: dict[str, str]) -> None:
    def port(guid: str, number: str) -> PortId:
        return PortId(guid_name(cells[guid]), cells[number])

    if section == "NODES":
        node = described_node(cells["NodeDesc"], cells["NodeGUID"])
        out.evidence.nodes[guid_name(cells["NodeGUID"])] = node
    elif section == "LINKS":
        out.evidence.far_ends[port("NodeGuid1", "PortNum1")] = port("NodeGuid2", "PortNum2")
    elif cells["PortNumber"] != "0":
        own = port("NodeGUID", "PortNumber")
        for name in filter(counter_named, cells):
            if not cells[name].startswith("-"):  # It writes -1 for what a port does not count.
                out.count(own, name, cells[name])


def read_log(out: Recorder) -> None:
    for found in filter(None, map(_UNEXPECTED.match, out.block.lines)):
        near, far = (
            port_of(_node(path), number[1] if (number := re.search(r"/P([\d/]+)$", path)) else "1")
            for path in found.group(1, 2)
        )
        out.evidence.far_ends[near] = far
        actual, best = (
            re.match(r"[\d.]*", each) for each in (found[4], found[5].rpartition(" ")[2])
        )
        if not (actual and actual[0]):
            out.skip(near, f"a {found[3]} of {found[4][:20]}")
        elif found[3] == "width":
            out.record(near, "ibdiagnet", Counter(Quantity.LANES), float(actual[0]))
        else:
            out.record(near, "ibdiagnet", Counter(Quantity.LANE_SPEED), float(actual[0]) * 1e9)
            if best and best[0] and "should be" in found[5]:
                best_bps = _USUAL_LANES * float(best[0]) * 1e9
                out.record(near, "ibdiagnet", Counter(Quantity.BEST_SPEED), best_bps)
