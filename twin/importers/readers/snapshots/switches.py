"""A switch's `show interfaces`, and its tables of counters and of states."""

import re

from twin.importers.counters import counter_named
from twin.importers.readers.snapshots.recorder import Recorder
from twin.io.device_names import PortId

TABLE = re.compile(
    r"\s*(?i:iface|interface|port)(?= )(?!.*[,;:|=]).* "
    r"(?:[RT]X[_-](?:OK|ERR)|FEC_(?:UN)?CORR|FCS(?:-Err)?"
    r"|(?:In|Out)(?:UcastPkts|Discards)|Stomped-CRC|Symbol-Err|Speed)(?: |$)"
)
DETAILS = re.compile(r"([A-Za-z][\w/.-]*[0-9]) is (up|down|administratively down)(?:$|, line| \()")

_ALIASES = {"Rx": "Rx errors"}
_UNIT = re.compile(r"(?<=[0-9]) (?=[KMGT]?[Bb](?:ps|/s)|\()")
_SPEED = re.compile(r"(?<!\S)(?:a-)?([0-9.]+)([GM])(?!\S)")
_STATE = re.compile(r"(?<!\S)(?:up|connected|down|notconnect?|\w*disabled)(?!\S)")
_DETAIL = re.compile(
    r"(?<![\w/.])([0-9]+) +"
    r"(packets (?:in|out)put|(?:in|out)put (?:packets|discards?)|input errors?|CRC)\b(?! with)"
)
_DUPLEX = re.compile(r"(?i)full-duplex, ([0-9]+) ?([GM])b/s")
_BPS = {"G": 1e9, "M": 1e6}


def read_tables(out: Recorder) -> None:
    header = ""
    for line in out.block.lines:
        first = next(iter(line.split()), "")
        if first.lower() in ("iface", "interface", "port"):
            header = line if TABLE.match(line) else ""
        elif header and re.fullmatch(r"[A-Za-z][\w/.:-]*[0-9]", first):
            _read_row(out, header, line)
        elif first.strip("-"):
            header = ""


def _read_row(out: Recorder, header: str, line: str) -> None:
    titles, cells = header.split(), _UNIT.sub("", line).split()
    for port in out.own_ports(cells[0]):
        if "Speed" in titles:
            _read_status(out, port, header, line)
            continue
        names = [_ALIASES.get(title, title) for title in titles]
        last = max(index for index, name in enumerate(names) if counter_named(name))
        # Only the last columns of SONiC's table of FEC have spaces in their titles, or no value.
        if len(cells) != len(titles) and not ("FEC_CORR" in titles and len(cells) > last):
            raise out.file.refusal(
                f"the row of {port} has {len(cells)} cells under {len(titles)} titles; save the "
                "table from a terminal that is wide enough"
            )
        state = cells[1] if titles[1] == "STATE" else ""
        if state in ("D", "X"):  # SONiC's letters for down and disabled.
            out.down(port)
            continue
        if state == "U":
            out.up(port)
        for name, cell in zip(names[: last + 1], cells, strict=False):
            out.count(port, name, cell)


def _read_status(out: Recorder, port: PortId, header: str, line: str) -> None:
    """A description may hold any word, so the state and the speed nearest to their titles count."""
    state_at = max(header.find("Oper "), header.find("Status"))
    state = min(_STATE.finditer(line), key=lambda each: abs(each.start() - state_at), default=None)
    speed_at = header.index("Speed")
    speed = min(_SPEED.finditer(line), key=lambda each: abs(each.start() - speed_at), default=None)
    if state and state[0] not in ("up", "connected"):
        out.down(port)
    elif state and speed:
        out.speed(port, "Speed", float(speed[1]) * _BPS[speed[2]])
    else:
        out.skip(port, "no state, or no speed")


def read_details(out: Recorder) -> None:
    name, is_up = "", False
    for line in out.block.lines:
        if header := DETAILS.match(line):
            name, is_up = header[1], header[2] == "up" and "protocol is down" not in line
        elif line[:1].isalpha() and not line.startswith("admin state"):
            name = ""
        for port in out.own_ports(name) if name else ():
            for value, words in _DETAIL.findall(line):
                out.count(port, re.sub("packets (.*)", r"\1 packets", words), value)
            if is_up and (speed := _DUPLEX.search(line)):
                out.speed(port, "show interfaces", int(speed[1]) * _BPS[speed[2].upper()])
