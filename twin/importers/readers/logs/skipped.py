"""Judges by the lines that were skipped whether a log was understood."""

import re

from twin.importers.evidence import Evidence, FileStats
from twin.importers.readers.logs.entries import READ_CHARACTERS, LogEntry
from twin.importers.readers.logs.grammars import COMMAND
from twin.io.device_names import device_name
from twin.io.files import InputFile

UNKNOWN = "like a change of a link, but in unknown words"
TIMELESS = "a change with no time"
IMPOSSIBLE = "impossible date"
BLANK, BANNER = "blank", "banner"
MOST_DEVICES = 500_000
_NO_CHANGE = "no change of a link, and no reboot"
_SHOWN_CHARACTERS = 240
_LINES_JUDGED = 1000
_FORMATS = (
    "syslog, an export of it, Prometheus JSON, a Grafana CSV export, a tool's snapshot of "
    "counters, an incident sheet with columns for the start and the device, or the InfiniteHBD "
    "trace"
)
_CHANGE_WORDS = ("down", "_dn", "lost", "offline", "off-line", "unplug", "flap", " up", "_up")
_CHANGE = re.compile(
    r"(?:\b|_|link)(?:down|dn|up)(?:\b|_)|\blost\b|\boff-?line\b|\bunplug|\bflap", re.ASCII
)
_LINK = re.compile(
    r"(?:\b|_)(?:link|ports?\b|interface|intf|carrier|cable|if_|(?:ethernet|eth|swp|ib|en[ps])\d)"
)
_NO_LINK = re.compile(
    r"bgp|bfd|ospf|isis|lacp|lldp|port.?channel|bond\d|sata|sshd|ntpd|veth|docker|cali\d|lxc|pcie"
    r"|vlan|shutting down|(?:set|setting|bringing) up"
)
_SIDE_EFFECT = re.compile(
    r"(?:[Pp]ort|Link) state change|<UpDown>|admin:1 oper:0|Removed port with GUID"
    r"|NET/IB ?: Got completion"
)
"""What a known system logs beside a change, without giving the change itself."""
_FAMILIAR = re.compile(
    r"\b(?:sshd|systemd[\w-]*|(?i:cron)d?|kernel|sudo|rsyslogd|chronyd|ntpd|kubelet|containerd"
    r"|dockerd|slurmd|switchd|mgd|rpd|mib2d|chassisd|snmpd)(?:\[\d+\])?:"
    r"|\b[a-z_]+\d*#[\w/-]+|NCCL INFO|\] 0x0\d -> "
    r"|\[(?:\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}| *\d+\.\d{6})\] "  # dmesg
    r"|%(?:SYS|BGP|BFD|OSPF|ROUTING|LLDP|LACP|SPANTREE|STP|ETHPORT|NTP|SSH|SEC\w*|AAA|ACCOUNTING"
    r"|AUTHPRIV|VSHD|DAEMON|PROCMGR|MGBL|ENVMON|PLATFORM)-[\w-]+ ?:"
)
"""Lines of the systems whose changes of links the grammars would read."""


class SkippedLines:
    def __init__(self, file: InputFile) -> None:
        self._file = file
        self.stats = FileStats(file.path)
        self.understood: set[str] = set()
        """The devices of which a change of a link was read."""
        self.has_events = False
        self._examples: dict[str, LogEntry] = {}
        self._doubts: dict[str, LogEntry] = {}
        """For each device, its first line that is like a change in unknown words."""
        self._judged = self._familiar = 0

    def count(self, entry: LogEntry, reason: str | None) -> None:
        """Counts a line as skipped for that reason, or without one as used."""
        if reason is None:
            self.stats.used += 1
        else:
            self.stats.skip(reason, entry.number)
            self._examples.setdefault(reason, entry)

    def judge(self, entry: LogEntry, line: str, host: str | None) -> str:
        """Gives the reason to skip a line that no grammar reads."""
        if self._judged < _LINES_JUDGED:
            self._judged += 1
            self._familiar += _FAMILIAR.search(line) is not None
        # Once the file is understood, only downs are worth the search.
        may_matter = not self.understood or "own" in line or "OWN" in line
        if not (may_matter and resembles_a_change(line)):
            return UNKNOWN if not self.understood and _SIDE_EFFECT.search(line) else _NO_CHANGE
        if len(self._doubts) < MOST_DEVICES:
            self._doubts.setdefault(device_name(host or ""), entry)
        return UNKNOWN

    def check(self, evidence: Evidence) -> None:
        """Refuses a log without a change, unless its system is known and no line hints at one."""
        examples = self._examples
        doubt = next((each for each in (TIMELESS, UNKNOWN) if each in examples), None)
        if self.understood or self.has_events:
            # A known system also tells of each change in other words than those that are read.
            others = (each for name, each in self._doubts.items() if name not in self.understood)
            if entry := examples.get(TIMELESS) or next(others, None):
                where = f"{self._file.path}:{entry.number}" if entry.number else self._file.path
                evidence.note(f"{where} may tell of a fault, but is skipped: {_shown(entry)}")
        elif examples.keys() <= {BLANK, BANNER}:
            return
        elif doubt or not 2 * self._familiar >= self._judged > 0:
            kinds = (doubt, _NO_CHANGE, IMPOSSIBLE, *examples)
            entry = next(examples[each] for each in kinds if each in examples and each != BLANK)
            if doubt == TIMELESS:
                what = "a GPU's error" if "NV" in entry.text else "a change of a link"
                problem = f"tells of {what}, but not when; export it with time stamps"
                if "NCCL" in entry.text:
                    problem += ", which NCCL writes from version 2.26 on"
            elif self._judged or doubt:
                problem = "no line of this file is understood; docs/import.md lists those that are"
            else:
                problem = f"has no line with a time, and is none of {_FORMATS}"
            raise self._file.refusal(f"{problem}. The line is: {_shown(entry)}", entry.number)


def resembles_a_change(line: str) -> bool:
    """Whether a line that no grammar reads speaks of a link going down or coming up."""
    lower = line.lower()
    for word in _CHANGE_WORDS:
        if word in lower:
            is_like = _CHANGE.search(lower) and _LINK.search(lower)
            return bool(is_like and not _NO_LINK.search(lower) and not COMMAND.search(line))
    return False


def _shown(entry: LogEntry) -> str:
    text = "".join(each if each.isprintable() else " " for each in entry.text[:READ_CHARACTERS])
    text = text.strip()
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."
