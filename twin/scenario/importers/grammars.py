"""What each operating system logs when a link changes or the device reboots."""

import re
from typing import NamedTuple

from twin.scenario.importers.evidence import State

_PORT = r"(?P<port>[A-Za-z][^\s,\"\]]{0,60})"
_STATE = r"(?P<state>(?i:up|down))"

MLX5 = "mlx5"
_LINKS = [
    ("SONiC", rf"updatePortOperStatus: Port {_PORT} oper state set from \w+ to {_STATE}"),
    ("SONiC", rf"Set operation status {_STATE} to host interface {_PORT}"),
    ("SONiC", rf"Set port {_PORT} (?P<told>admin) status to (?P<state>down)"),
    (
        "IOS-XR",
        rf"%PKT_INFRA-LIN\w+-\d-\w+ ?: (?:Line protocol on )?Interface {_PORT}, changed state to "
        rf"(?P<planned>(?i:administratively ))?{_STATE}",
    ),
    (
        "EOS or IOS",
        rf"%LIN\w+-\d-(?:UPDOWN|CHANGED): (?:Line protocol on )?Interface {_PORT}(?: \(.*\))?, "
        rf"changed state to (?P<planned>administratively )?{_STATE}",
    ),
    ("Cumulus", rf"nic_set_carrier: {_PORT}: setting kernel carrier: {_STATE}"),
    ("Cumulus", rf"libnl: {_PORT}, family \d+, ifi \d+, oper {_STATE}"),
    ("NX-OS", rf"%ETHPORT-\d-IF_{_STATE}(?P<planned>_ADMIN_DOWN)?\w*: Interface {_PORT}"),
    (
        "Junos",
        rf"SNMP_TRAP_LINK_{_STATE}(?=(?P<planned>.*(?:ifAdminStatus |admin-status=\")down))?"
        rf".*?(?:ifName |interface-name=\"){_PORT}",
    ),
    (MLX5, rf"mlx5_core \S+ {_PORT}: Link {_STATE}"),
]
_REBOOTS = [
    ("SONiC", r"Rebooting with /sbin/kexec", False),
    ("EOS or IOS", r"%SYS-5-(?:SYSTEM_RESTARTED|RESTART\b)", True),
    ("EOS or IOS", r"%SYS-5-RELOAD\b", False),
    ("NX-OS", r"%PLATFORM-2-PFM_SYSTEM_RESET", False),
    ("Junos", r"UI_REBOOT_EVENT", False),
    ("Junos", r"SNMPD_TRAP_COLD_START", True),
    ("Linux", r"kernel:? .{0,30}Linux version \d", True),
]
_LINK_PATTERNS = [(system, re.compile(pattern)) for system, pattern in _LINKS]
_REBOOT_PATTERNS = [(system, re.compile(pattern), back) for system, pattern, back in _REBOOTS]
# One cheap search spares most lines all the others.
_WORTH_READING = re.compile(
    r"oper |operation status|admin status|changed state|carrier:|%ETHPORT|SNMP|: Link |Rebooting"
    r"|%SYS-5|%PLATFORM|UI_REBOOT|Linux version"
)


class Message(NamedTuple):
    system: str
    position: int
    """Where it starts in its line."""
    port: str
    """Empty for a reboot."""
    state: State


def read_message(line: str) -> Message | None:
    if not _WORTH_READING.search(line):
        return None
    for system, pattern in _LINK_PATTERNS:
        if match := pattern.search(line):
            down = State.SHUT if match.groupdict().get("planned") else State.DOWN
            down = State.TOLD_TO_SHUT if "told" in pattern.groupindex else down
            state = State.UP if match["state"].lower() == "up" else down
            return Message(system, match.start(), match["port"], state)
    for system, pattern, is_back in _REBOOT_PATTERNS:
        if match := pattern.search(line):
            return Message(system, match.start(), "", State.UP if is_back else State.DOWN)
    return None
