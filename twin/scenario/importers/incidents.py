"""A sheet of incidents, kept by hand: one row for each, under whatever titles."""

import re
from datetime import tzinfo

from twin.scenario.faults import FaultKind
from twin.scenario.importers.evidence import NEVER, Evidence, Outage, Recorder, State, Tally
from twin.scenario.importers.files import InputFile
from twin.scenario.importers.naming import (
    SOME_PORT,
    WHOLE_NIC,
    Port,
    device_name,
    outside_fabric,
    port_name,
)
from twin.scenario.importers.tables import Table, find_columns
from twin.scenario.importers.times import (
    DAY_US,
    MINUTE_US,
    SECOND_US,
    Clock,
    UnclearTime,
    find_zone,
    read_duration,
)
from twin.scenario.problems import ScenarioError

_WHEN = r"( (time|date|at|date time))?( utc)?"
_TITLES = {
    "id": r"(incident|ticket|case)( (id|no|number))?|id|number|key",
    "date": r"(start )?date|day",
    "start": rf"(start(ed)?|begin|began|opened|detected|from|down|time( stamp)?|date time){_WHEN}",
    "end": rf"(end(ed)?|stop|finish(ed)?|closed|resolved|restored|cleared|to|until|up){_WHEN}",
    "duration": r"(duration|length|down time|outage)( (in )?(ms|s|sec(ond)?|min(ute)?|h(our)?)s?)?",
    "device": r"(device|host|switch|node|server|element|equipment)( name)?",
    "port": r"(port|interface|intf|link|if)(s| name)?",
    "type": r"((event|fault|incident|failure) )?(type|kind|category)|event|fault|issue|problem",
    "state": r"((oper|link|port) )?(state|status)",
    "notes": r"notes?|comments?|description|summary|details|remarks?",
}
_NOTHING = re.compile(r"(?i)|n/?a|none|null|[-\u2013\u2014?]+|all|tbd|unknown")
_ONGOING = re.compile(r"(?i)on-?going|open|still .*|not yet.*|unresolved|now|present|pending")
_KINDS: list[tuple[FaultKind, str]] = [
    ("reboot", r"reboot|reload|restart|crash|upgrade|power (cycle|loss|fail|outage)|panic"),
    ("blackhole", r"black ?hol"),
    ("drain", r"drain"),
    ("loss", r"(packet|frame) (loss|drop)|lossy|^loss|\b(crc|fcs|ber)\b|drops"),
    ("slow", r"slow|degrad|speed|throttl"),
    ("down", r"down|flap|outage|offline|dead|lost|loss of|unreachable|\bcut\b|unplug"),
]
_NOT_TRAFFIC = r"\b(psu|fan|temperature|power supply|bgp|bfd|ntp|snmp|disk)\b"
_SERVER = r"\b(gpu|xid|ecc|hbm|nvlink|cpu|dimm)\b"
_LINK = r"link|port|flap|cable|optic|fib(re|er)|transceiver"
_ASSUMED_FACTOR = 0.5


def is_header(cells: list[str]) -> bool:
    columns = find_columns(cells, _TITLES)
    return "device" in columns and ("start" in columns or "date" in columns)


class SheetReader:
    def __init__(self, file: InputFile, table: Table, clock: Clock, evidence: Evidence) -> None:
        self._file, self._clock, self._evidence = file, clock, evidence
        columns = find_columns(table.header, _TITLES)
        if "start" not in columns:
            columns["start"] = columns.pop("date")
        self._titles = {name: table.header[index] for name, index in columns.items()}
        self._rows = []
        for line, cells in table.rows:
            row = {name: " ".join(cells[index][:1000].split()) for name, index in columns.items()}
            self._rows.append((line, dict.fromkeys(_TITLES, "") | row))
        times = (row[name] for _, row in self._rows for name in ("date", "start", "end"))
        self._day_first = clock.date_order(times)
        self._recorder = Recorder(evidence)
        self._line = 0

    def read(self) -> Tally:
        tally = Tally(self._file.path, "incident sheet", "row")
        for line, row in self._rows:
            self._line = line
            try:
                reason = self._read_row(row)
            except UnclearTime as doubt:
                raise self._file.refusal(str(doubt), line) from None
            except ScenarioError:
                raise
            except ValueError as refusal:
                reason = str(refusal)
            if reason:
                tally.skip(reason, line)
            else:
                tally.used += 1
        self._recorder.finish()
        return tally

    def _read_row(self, row: dict[str, str]) -> str | None:
        """Gives the reason, if it skips the row."""
        devices = [device_name(each) for each in _items(row["device"])]
        if not devices or _NOTHING.fullmatch(row["start"]):
            return "no start" if devices else "no device"
        start_us = self._time(row, "start")
        named = [Port(each, port_name(port)) for each in devices for port in _items(row["port"])]
        ports = [port for port in named if not outside_fabric(*port)]
        if named and not ports:
            return outside_fabric(*named[0])
        change = (row["state"] or row["type"]).lower().removeprefix("link").strip(" _")
        if ports and change in ("up", "down") and not {"end", "duration"} & self._titles.keys():
            for port in ports:
                self._recorder.record(port, start_us, State[change.upper()])
            self._evidence.covers(start_us, start_us)
            return None
        end_us = self._end(row, start_us)
        blur_us = SECOND_US if start_us % MINUTE_US else MINUTE_US
        for port in ports or [Port(each, "") for each in devices]:
            self._evidence.add(_classified(Outage(port, start_us, end_us, blur_us=blur_us), row))
        self._evidence.covers(start_us, start_us if end_us == NEVER else end_us)
        return None

    def _zone(self, column: str) -> tzinfo | None:
        title = f"{self._titles[column]} {self._titles['start']}"
        names = re.findall(r"(?<=[(\[])[^)\]]+|(?i:utc)\S*(?=\s|$)", title)
        return next(filter(None, (find_zone(name.strip()) for name in names)), None)

    def _time(self, row: dict[str, str], column: str) -> int:
        text = row[column]
        if _is_time_of_day(text):
            day = re.sub(r"[T ]+[0-9]{1,2}:.*", "", row["date"] or row["start"])
            text = f"{day} {text}"
        return self._clock.read(text, self._day_first, self._zone(column))

    def _end(self, row: dict[str, str], start_us: int) -> int:
        end_us = None if _is_open(row["end"]) else self._time(row, "end")
        if end_us is not None and end_us < start_us and _is_time_of_day(row["end"]):
            end_us += DAY_US
        if end_us is not None and end_us < start_us:
            raise ValueError("ends before it starts")
        if _is_open(row["duration"]):
            return NEVER if end_us is None else end_us
        title = self._titles["duration"].lower()
        unit = re.search(r"(?<![a-z])(ms|s|sec|second|min|minute|h|hr|hour|day)s?\b", title)
        try:
            length_us = read_duration(row["duration"], unit[1] if unit else "")
        except ValueError:
            if end_us is None:
                raise
            return end_us
        # The duration is the finer of the two, where times are rounded to the minute.
        if end_us is None or abs(start_us + length_us - end_us) < MINUTE_US:
            return start_us + min(length_us, 100 * 365 * DAY_US)
        self._evidence.note(
            f"{self._file.path}:{self._line}: the duration disagrees with the end, which was used."
        )
        return end_us


def _is_time_of_day(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,2}:[0-9:.]+ ?[A-Za-z]*", text) is not None


def _is_open(text: str) -> bool:
    return bool(_NOTHING.fullmatch(text) or _ONGOING.fullmatch(text))


def _items(cell: str) -> list[str]:
    if _NOTHING.fullmatch(cell):
        return []
    parts = re.split(r"[,;&+]| and | / |(?<=[0-9]) (?=[A-Za-z]\S*[0-9])", cell)
    return [each.strip() for each in parts if each.strip(" .")]


def _classified(outage: Outage, row: dict[str, str]) -> Outage:
    words = (row["type"] or row["notes"]).lower().replace("_", " ")
    port = outage.port
    kind = next((kind for kind, pattern in _KINDS if re.search(pattern, words)), None)
    is_server = bool(re.search(_SERVER, words)) and not port.name
    if re.search(_NOT_TRAFFIC, words) and kind != "reboot":
        kind = None
    elif kind is None and (is_server or not row["type"] or re.search(_LINK + "|fail", words)):
        kind = "down"
    if kind is None:
        raise ValueError(f"{(row['type'] or row['notes'])[:40]!r} is no fault that the twin knows")
    if kind == "reboot":
        port = Port(port.device, "")
    elif not port.name and re.search(r"\bnic\b", words):
        port = Port(port.device, WHOLE_NIC)
    elif not port.name and not is_server and re.search(_LINK, words):
        port = Port(port.device, SOME_PORT)
    percent = re.search(r"([0-9]{1,3}(?:\.[0-9]+)?) ?%", f"{words} {row['notes']}")
    amount = float(percent[1]) / 100 if percent and 0.01 <= float(percent[1]) <= 100 else None
    remarks = [row["id"], row["notes"][:80]]
    if kind == "loss" and amount is None:
        raise ValueError("a loss with no rate; add one like 1% to its type or notes")
    if kind == "slow" and amount is None:
        amount, remarks = _ASSUMED_FACTOR, [*remarks, "factor assumed"]
    return outage._replace(
        port=port,
        kind=kind,
        amount=amount if kind in ("loss", "slow") else None,
        remark=", ".join(filter(None, remarks)),
        network=not is_server,
    )
