"""Reads a cabling table: one cable to a row, by the device and the port at each of its ends."""

import re
from pathlib import Path

from twin.scenario.graphs.cabled import Cable, End
from twin.scenario.importers.files import InputFile
from twin.scenario.importers.naming import outside_fabric, port_name
from twin.scenario.importers.tables import find_columns, find_table
from twin.scenario.notation import rate

_NEAR, _FAR = "(local|source|src|from|a)", "(peer|remote|neighbou?r|destination|dst|to|b|z)"
_DEVICE, _PORT = "(device|host|hostname|node|system)( name)?", "(port|interface)( name| id)?"
_TITLES = {
    "device": f"({_NEAR} )?{_DEVICE}|{_DEVICE} a",
    "port": f"({_NEAR} )?{_PORT}|{_PORT} a",
    "peer_device": f"{_FAR}( {_DEVICE})?|{_DEVICE} [bz]",
    "peer_port": f"{_FAR} {_PORT}|{_PORT} [bz]",
    "rate": "(link )?(rate|speed|bandwidth)( [gm]bps| [gm]b s)?",
}
_ENDS = list(_TITLES)[:4]
_RATE = rate()


def read_cables(path: Path) -> list[Cable]:
    """Each once, though a table may list it from both ends."""
    file = InputFile(path)
    table = find_table(file, lambda cells: find_columns(cells, _TITLES).keys() >= set(_ENDS))
    if table is None:
        raise file.refusal(f"has no header with the columns {', '.join(_ENDS)}")
    columns = find_columns(table.header, _TITLES)
    unit = _unit(table.header[columns["rate"]]) if "rate" in columns else ""
    by_end: dict[tuple[str, str], tuple[tuple[str, str], Cable, int]] = {}
    for line, cells in table.rows:
        row = {name: cells[index] for name, index in columns.items()}
        try:
            if cable := _cable(row, unit):
                _note(cable, line, by_end)
        except ValueError as refusal:
            raise file.refusal(str(refusal), line) from None
    if not by_end:
        raise file.refusal("lists no cable")
    return [cable for near, (far, cable, _) in by_end.items() if near < far]


def _unit(title: str) -> str:
    match = re.search(r"([GMgm])(?:b|bit|B)(?:ps|[/_]s)", title)
    return f"{match[1].upper()}b/s" if match and "B/s" not in title else ""


def _cable(row: dict[str, str], unit: str) -> Cable | None:
    """None for a port with nothing in it, a note, or a management port."""
    near, far = End(row["device"], row["port"]), End(row["peer_device"], row["peer_port"])
    if not any(far) or near.device.startswith("#"):
        return None
    for column in _ENDS:
        if not row[column] or not row[column].isprintable() or "\ufffd" in row[column]:
            raise ValueError(f"{column} is empty, or is not plain text in UTF-8")
    for end in (near, far):
        if mark := re.search("[/:*]", end.device):
            raise ValueError(f"{end.device} has a {mark[0]}, which targets use; rename the device")
        if end.port.lower() != "eth0" and outside_fabric(*end) == "management port":
            return None
    if near.device.lower() == far.device.lower():
        raise ValueError(f"{near.device} is cabled to itself")
    return Cable(near, far, _rate_bps(row.get("rate", ""), unit))


def _rate_bps(text: str, unit: str) -> int:
    if not text:
        return 0
    text = re.sub(r"(?i)\s*g(b?e)?$", "Gb/s", text)
    amount: int = _RATE.read(text + unit if text[-1].isdigit() else text, None)
    return amount


def _note(
    cable: Cable, line: int, by_end: dict[tuple[str, str], tuple[tuple[str, str], Cable, int]]
) -> None:
    keys = [(end.device.lower(), port_name(end.port).lower()) for end in (cable.near, cable.far)]
    for end, near, far in zip((cable.near, cable.far), keys, reversed(keys), strict=True):
        known_far, known, known_line = by_end.setdefault(near, (far, cable, line))
        if known_far != far:
            raise ValueError(f"{end.device} port {end.port} has another cable on line {known_line}")
        if cable.rate_bps and not known.rate_bps:
            by_end[near] = far, cable, line
        elif cable.rate_bps not in (0, known.rate_bps):
            raise ValueError(f"this cable has another rate on line {known_line}")
