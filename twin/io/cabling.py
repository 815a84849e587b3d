"""The rows of a cabling table, for `twin import --map` and for `fabric.file`."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import compress, product
from operator import itemgetter, not_

from twin.io.files import InputFile
from twin.io.hostlists import MOST_NAMES, expand_hostlist
from twin.io.patch_panels import CableRow, carries_data, through_panels
from twin.io.tables import InputTable, find_columns, find_table

MOST_CABLES = 2**22
ENDS = ("device", "port", "peer_device", "peer_port")

_NEAR = "(local|source|src|from|start|((side|end) )?a( (side|end))?)"
_FAR = (
    "(peer|remote|neighbou?r|dest(ination)?|dst|target|to|end|connected( to)?"
    "|((side|end) )?[bz]( (side|end))?)"
)
_PORT = "((switch|device|host) )?(port|interface|intf|termination)( name| id)?"
_GONE = re.compile(r"(?i)decom\w*|removed|retired|cancell?ed|deleted")
_PLANNED = re.compile(r"(?i)planned|future|reserved|proposed|ordered")
_NO_PEER = re.compile(r"(?i)[-\u2013\u2014]*|n/?a|none|null|spare|unused|empty|not connected")


# A column titled `switch` or `system` names the device only if no other does.
_DEVICES = [f"({nouns})( name| id)?" for nouns in ("device|host|node", "switch|system")]
_TITLES = {
    "device": (*(f"({_NEAR} )?{each}|{each} [a1]" for each in _DEVICES), _NEAR),
    "port": (f"({_NEAR} )?{_PORT}|{_PORT} [a1]", "side a name"),
    "peer_device": (*(f"{_FAR} {each}|{each} [bz2]" for each in _DEVICES), _FAR),
    "peer_port": (f"{_FAR} {_PORT}|{_PORT} [bz2]", "side b name"),
    "rate": "((link|port|interface|cable|line) )?(rate|speed|band width)( [gm]bps| [gm]b s)?|gbps",
    "kind": "(side|termination) a type",
    "peer_kind": "(side|termination) b type",
    "status": "(cable )?(status|state)",
}


def find_cabling(file: InputFile) -> InputTable | None:
    return find_table(file, lambda cells: cabling_columns(cells).keys() >= set(ENDS))


def cabling_columns(header: list[str]) -> dict[str, int]:
    return find_columns(header, _TITLES)


def cable_rows(
    file: InputFile, table: InputTable, absent: list[str] | None = None
) -> Iterator[CableRow]:
    """The table's cables, without comments and empty ports. The first ends of those that are not
    installed are added to `absent` instead."""
    columns, rows = cabling_columns(table.header), table.rows
    if "status" in columns:
        listed = list(rows)
        are_there = is_installed([cells[columns["status"]] for _, cells in listed])
        rows = compress(listed, are_there)
        if absent is not None:
            others = compress(listed, map(not_, are_there))
            absent += (f"{own[columns['device']]}:{own[columns['port']]}" for _, own in others)
    ends_of, rate_at = itemgetter(*(columns[name] for name in ENDS)), columns.get("rate")
    kinds_at = [columns.get(name) for name in ("kind", "peer_kind")]
    cables, kinds = list[CableRow](), list[tuple[str, str]]()
    is_no_peer, has_kinds = cache(_NO_PEER.fullmatch), kinds_at != [None, None]
    for line, cells in rows:
        device, port, peer, peer_port = map(sys.intern, ends_of(cells))
        if (is_no_peer(peer) and is_no_peer(peer_port)) or device.startswith("#"):
            continue
        own = _kinds(cells, kinds_at) if has_kinds else ("", "")
        if has_kinds and not carries_data(own):
            continue
        rate = "" if rate_at is None else sys.intern(cells[rate_at])
        if rate and len(cells) > len(table.header) - (not table.header[-1]):
            table.check_width(line, cells)
        row = CableRow(line, device, port, peer, peer_port, rate)
        text = f"{device}{port}{peer}{peer_port}"
        if not (device and port and peer and peer_port and text.isprintable()) or "\ufffd" in text:
            _check_cells(row, [table.header[columns[name]] for name in ENDS], file)
        if "[" in text or "," in text:
            cables += _spelt_out(row, file)
            kinds += [own] * (len(cables) - len(kinds))
            if len(cables) > 2 * MOST_CABLES:
                raise file.refusal(f"lists more than the limit of {MOST_CABLES:,} cables", line)
        else:
            cables.append(row)
            kinds.append(own)
    return through_panels(file, cables, kinds)


def _kinds(cells: list[str], columns: list[int | None]) -> tuple[str, str]:
    near, far = ("" if index is None else cells[index] for index in columns)
    return near, far


def _check_cells(row: CableRow, titles: list[str], file: InputFile) -> None:
    for name, text, title in zip(ENDS, row[1:5], titles, strict=True):
        if not text.isprintable() or "\ufffd" in text:
            raise file.refusal(f"{title} is not plain text: {text[:40]!r}", row.line)
        if not text and (name.endswith("device") or not (row.port or row.peer_port)):
            raise file.refusal(f"{title} is empty; a cable needs a device and a port", row.line)


def _spelt_out(row: CableRow, file: InputFile) -> list[CableRow]:
    """The cables of a row that has hostlists or port ranges, whose two sides pair up in order."""
    try:
        devices, ports, peers, peer_ports = (expand_hostlist(cell) or [""] for cell in row[1:5])
    except ValueError as refusal:
        raise file.refusal(str(refusal), row.line) from None
    near, far = len(devices) * len(ports), len(peers) * len(peer_ports)
    if near != far or near > MOST_NAMES:
        problem = (
            f"joins {near:,} ports to {far:,}; each side needs as many, {MOST_NAMES:,} at most"
        )
        raise file.refusal(problem, row.line)
    pairs = zip(product(devices, ports), product(peers, peer_ports), strict=True)
    return [CableRow(row.line, *own, *other, row.rate) for own, other in pairs]


def is_installed(statuses: list[str]) -> list[bool]:
    """Removed cables are not, nor planned ones unless the table has no others and so is a plan."""
    present = {status for status in set(statuses) if not _GONE.fullmatch(status)}
    installed = {status for status in present if not _PLANNED.fullmatch(status)}
    kept = installed if any(installed) else present
    return [status in kept for status in statuses]
