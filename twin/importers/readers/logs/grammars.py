"""What each operating system logs when a link changes or the device reboots."""

import re
from functools import partial
from typing import NamedTuple

from twin.importers.evidence import RESTATED, WORDINGS, PortState, Sign
from twin.importers.readers.node_descriptions import described_node
from twin.io.device_names import SOME_PORT

_PORT = r"(?P<port>[A-Za-z][^\s,\"\]]{0,60})"
_STATE = r"(?P<state>(?i:up|down))"
_PCI = r"(?P<pci>[0-9a-f:.]{3,16})"
_GPU = r"(?P<gpu>(?:[0-9a-fA-F]{4}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_SPEED = r"(?P<speed>\d{1,7}) (?P<unit>[MG])bps"
_RDMA = r"(?<![\w-])(?P<port>[a-z][\w-]{0,60})"
_NCCL_HOST = r"(?:(?<![\w.-])(?P<device>[0-9]*[A-Za-z][\w.-]*):\d+:\d+ \[-?\d+\] .{0,200}?)?"

SONIC = "SONiC"
EOS = "EOS or IOS"
MODULE = "mlx5 module"


class _Grammar(NamedTuple):
    """The pattern is `before`, the keyword and `after`, so a line needs the keyword to match."""

    system: str
    keyword: str
    after: str = ""
    before: str = ""
    sign: Sign | None = None
    restates: bool = False
    """Whether a port may get this line without having changed, as after a boot."""
    is_reason: bool = False
    """Whether a port that is down gets such a line for each further reason."""
    proves_up: bool = False
    """Whether the line is no change, but can only come from a port that is up."""
    is_hardware: bool = False
    """Whether the line is about a GPU, an NVSwitch or a PCIe link."""
    is_host: bool = False
    """Whether only a server logs such a line."""


_OnHost = partial(_Grammar, is_host=True)
_Hardware = partial(_OnHost, is_hardware=True)
_GRAMMARS = [
    _Grammar(
        SONIC,
        "updatePortOperStatus: ",
        rf"Port {_PORT} oper state set from (?P<was>\w+) to {_STATE}",
    ),
    _Grammar(SONIC, "Set operation status ", rf"{_STATE} to host interface {_PORT}", restates=True),
    _Grammar(SONIC, "Set port ", rf"{_PORT} (?P<told>admin) status to (?P<state>down)"),
    *(
        _Grammar(
            system,
            ", changed state to ",
            rf"(?P<planned>(?i:administratively ))?{_STATE}",
            rf"{tag}Interface {_PORT}(?: \(.*\))?",
        )
        for system, tag in (
            ("IOS-XR", r"%PKT_INFRA-LINK-\d-\w+ ?: "),
            ("IOS-XR", r"%PKT_INFRA-LINEPROTO-\d-\w+ ?: Line protocol on "),
            (EOS, r"(?:%LINEPROTO-\d-\w+: )?Line protocol on "),
            (EOS, r"(?:%LINK-\d-\w+: )?"),
        )
    ),
    _Grammar(
        EOS, "-NEIGHBOR_NEW: ", rf".* added on interface {_PORT}", r"%LLDP-\d", proves_up=True
    ),
    _Grammar("Cumulus", "nic_set_carrier: ", rf"{_PORT}: setting kernel carrier: {_STATE}"),
    _Grammar("Cumulus", "libnl: ", rf"{_PORT}, family \d+, ifi \d+, oper {_STATE}", restates=True),
    _Grammar("mlxsw", "mlxsw_spectrum", rf"\d? {_PCI} {_PORT}: link {_STATE}"),
    _Grammar("OS10", "%IFM_OSTATE_", rf"\w+: Interface operational state is {_STATE} ?: ?{_PORT}"),
    _Grammar("NX-OS", "%ETHPORT-", rf"\d-IF_{_STATE}(?:_LINK_FAILURE)?: Interface {_PORT}"),
    _Grammar(
        "NX-OS",
        "%ETHPORT-",
        rf"\d-IF_{_STATE}(?:_ERROR_DISABLED|(?P<planned>_ADMIN_DOWN)): Interface {_PORT}",
        restates=True,
    ),
    _Grammar("NX-OS", "%ETHPORT-", rf"\d-IF_{_STATE}\w*: Interface {_PORT}", is_reason=True),
    _Grammar(
        "Junos",
        "SNMP_TRAP_LINK_",
        rf"{_STATE}(?=(?P<planned>.*(?:ifAdminStatus |admin-status=\")down))?"
        rf".*?(?:ifName |interface-name=\"){_PORT}",
    ),
    _OnHost("mlx5", "mlx5_core ", rf"{_PCI} {_PORT}: Link {_STATE}"),
    _OnHost(
        MODULE,
        "Port module event: ",
        r"module \d+, Cable (?P<state>(?:un)?plugged)",
        rf"mlx5_core {_PCI}: ",
        restates=True,
    ),
    _OnHost("bnxt_en", "bnxt_en ", rf"{_PCI} {_PORT}: NIC Link is {_STATE}(?:, {_SPEED})?"),
    _Grammar(
        "NX-OS", "%ETHPORT-", rf"\d-SPEED: Interface {_PORT}, operational speed changed to {_SPEED}"
    ),
    _Hardware(
        "NVIDIA", "NVRM: Xid (", rf"(?:PCI:)?{_GPU}[^)]{{0,60}}\): (?P<xid>\d{{1,4}})\b(?P<rest>.*)"
    ),
    _Hardware("NVIDIA", "NVRM: GPU ", rf"(?:at )?{_GPU}(?:\.0)?:? (?:GPU )?has fallen off the bus"),
    _Hardware("NVIDIA", "Initialized nvidia-drm ", rf".* for {_GPU}\.0 on (?P<minor>minor)"),
    _Hardware("NVIDIA", "SXid (PCI:", r"[^)]{0,20}\): (?P<sxid>\d{1,6}), (?P<severity>[\w-]+)"),
    _Hardware(
        "PCIe",
        " Gb/s available PCIe bandwidth, limited by ",
        r".*\(capable of (?P<capable>\d+\.\d+) Gb/s",
        rf"(?:mlx5_core|bnxt_en) {_PCI}: (?P<available>\d+\.\d+)",
    ),
    _OnHost(
        "RDMA",
        ": Port: ",
        r"(?P<number>\d+) Link (?P<state>DOWN|ACTIVE|INIT|ARMED)\b",
        rf"(?:\b(?:mlx5_core|bnxt_en) {_PCI} |infiniband )?{_RDMA}",
    ),
    _OnHost(
        "NCCL",
        ": port ",
        r"(?P<state>error|active)",
        rf"{_NCCL_HOST}NET/\w+ ?: (?:{_RDMA}:(?P<number>\d+) )?"
        r"Got (?:non-fatal )?async (?:error )?event ?",
    ),
    _Grammar(
        "OpenSM",
        " changed state from ",
        r"(?P<was>[A-Z]+) to (?P<state>DOWN|INIT|ARMED|ACTIVE)\b",
        r"Switch (?P<guid>0x[0-9a-fA-F]+) (?P<description>.{0,70}?) ?"
        r"port (?P<port>\d+)(?: ?\([^)]{0,40}\))?",
    ),
    _Grammar(SONIC, "Rebooting with /sbin/kexec", sign=Sign.GOING),
    _Grammar(SONIC, "User requested rebooting device", ".*warm", sign=Sign.WILL_BE_WARM),
    _Grammar(SONIC, "User requested rebooting device", sign=Sign.GOING),
    _Grammar(EOS, "%SYS-5-", r"(?:SYSTEM_RESTARTED|RESTART\b)", sign=Sign.BOOTED),
    _Grammar(EOS, "%SYS-5-RELOAD", r"\b", sign=Sign.GOING),
    _Grammar("NX-OS", "%PLATFORM-2-PFM_SYSTEM_RESET", sign=Sign.GOING),
    _Grammar("Junos", "UI_REBOOT_EVENT", sign=Sign.GOING),
    _Grammar("Junos", "SNMPD_TRAP_COLD_START", sign=Sign.BOOTED),
    _Grammar("Linux", "System is rebooting", "", r"systemd[\w-]*(?:\[\d+\])?: ", Sign.SHUTDOWN),
    _Grammar("Linux", "Linux version ", r"\d", r"(?:kernel:? .{0,30}|^)", Sign.KERNEL),
    _OnHost("dmesg", "Linux version ", r"\d", r"(?<=\] )", Sign.KERNEL),
    _Grammar(SONIC, "SONIC_BOOT_TYPE=", r"(?:warm|fastfast|express)", sign=Sign.WAS_WARM),
    _Grammar(SONIC, "SONIC_BOOT_TYPE=", "fast", sign=Sign.WAS_FAST),
    _Grammar(SONIC, "SONIC_BOOT_TYPE=", "(?:soft|cold)", sign=Sign.WAS_COLD),
    _Grammar(SONIC, "INIT_VIEW", before="syncd:? ", sign=Sign.CHIP_RESET),
    _Grammar(SONIC, "creating switch number", sign=Sign.CHIP_RESET),
    _Grammar(SONIC, "Finalizing warmboot", sign=Sign.WAS_WARM),
    _Grammar(SONIC, "Finalizing fast", sign=Sign.WAS_FAST),
    _Grammar(SONIC, "warmboot is not enabled", sign=Sign.WAS_COLD),
    _Grammar(SONIC, "warm-reboot", before="(?:issued '|reboot type: |cause: )", sign=Sign.WAS_WARM),
    _Grammar(SONIC, "fast-reboot", before="(?:issued '|reboot type: |cause: )", sign=Sign.WAS_FAST),
    _Grammar(SONIC, " doing warm start", sign=Sign.WARM),
    _Grammar(SONIC, "Pre-shutdown succeeded", sign=Sign.WILL_BE_WARM),
    _Grammar(SONIC, "warm-reboot", "", r"(?:COMMAND=\S*|Starting )", Sign.WILL_BE_WARM),
    _Grammar(SONIC, "fast-reboot", "", r"(?:COMMAND=\S*/|Starting )", Sign.WILL_BE_FAST),
    _Grammar("Cumulus", "csmgrctl -w", "", r"COMMAND=\S*", Sign.WILL_BE_WARM),
    _Grammar(EOS, "reload hitless", "", "cmd=", Sign.WILL_BE_WARM),
    _Grammar(EOS, "'reload hitless' reconciliation complete", sign=Sign.WAS_WARM),
    _Grammar("NX-OS", "due to non-disruptive upgrade", sign=Sign.WARM),
    _Grammar("", "ISSU", r"(?![A-Z]).*(?i:abort|fail|(?<!non-)(?<!non)disruptive)", sign=Sign.COLD),
    _Grammar("", "ISSU", r"(?![A-Z]).*(?i:start|progress|complete|done|success)", sign=Sign.WARM),
    _Grammar("rsyslog", " due to rate-limiting", "", r"messages\b.{0,80}", Sign.LINES_LOST),
    _Grammar(
        "journald",
        "Suppressed ",
        r"\d+ messages from (?:\S*(?:switchd|swss|syslog)|/system\.slice/?(?!\S))",
        sign=Sign.LINES_LOST,
    ),
    _Grammar("journald", "Missed ", r"\d+ kernel messages", sign=Sign.LINES_LOST),
]
_PATTERNS = [
    (each.keyword, re.compile(each.before + re.escape(each.keyword) + each.after), each, wording)
    for wording, each in enumerate(_GRAMMARS, RESTATED + 1)
]
RESTATING = {RESTATED, *(wording for *_, each, wording in _PATTERNS if each.restates)}
"""The wordings of lines that a port may get without having changed."""
HOST_SYSTEMS = {each.system for each in _GRAMMARS if each.is_host}
assert _PATTERNS[-1][-1] < WORDINGS, "a packed change has no room for another grammar's number"
_KEYWORDS = tuple({each.keyword for each in _GRAMMARS})

COMMAND = re.compile(r"\b(?:cmd|COMMAND)=|UI_CMDLINE_READ_LINE|[\s/|][ze]?grep |\| ?(?:inc|match)")
"""What follows is an operator's command, which may quote any line."""


class LogMessage(NamedTuple):
    system: str
    position: int
    """Where it starts in its line."""
    sign: Sign | None = None
    """Set if the line is about a whole device, and none of the fields below are."""
    port: str = ""
    state: PortState | None = None
    """The port's new state, or None if the line changes nothing."""
    wording: int = RESTATED
    device: str | None = None
    pci: str | None = None
    proves_up: bool = False
    speed_bps: float = 0
    hardware: dict[str, str] | None = None
    """The parts of a line about a GPU, an NVSwitch or a PCIe link."""


def read_message(line: str) -> LogMessage | None:
    for keyword in _KEYWORDS:  # For most lines this is all, and a loop is the fastest way.
        if keyword in line:
            return _first_match(line)
    return None


def _first_match(line: str) -> LogMessage | None:
    for keyword, pattern, grammar, number in _PATTERNS:
        if keyword in line and (match := pattern.search(line)):
            if COMMAND.search(line, 0, match.start()):
                continue
            if grammar.sign:
                return LogMessage(grammar.system, match.start(), grammar.sign)
            if grammar.proves_up:
                return LogMessage(grammar.system, match.start(), port=match["port"], proves_up=True)
            parts = match.groupdict()
            if grammar.is_hardware:
                return LogMessage(grammar.system, match.start(), hardware=parts)
            device, port = _device_and_port(parts)
            wording = RESTATED if grammar.is_reason else number
            state, pci = _state(parts) if "state" in parts else None, parts.get("pci")
            bps = int(parts.get("speed") or 0) * (1e9 if parts.get("unit") == "G" else 1e6)
            return LogMessage(
                grammar.system, match.start(), None, port, state, wording, device, pci, False, bps
            )
    return None


def _state(parts: dict[str, str | None]) -> PortState | None:
    state, was = (parts["state"] or "").lower(), (parts.get("was") or "").lower()
    if state == was or (state in ("init", "armed") and not was):
        return None
    if was == "active" and state == "init":  # The link went and came back between two sweeps.
        return PortState.BOUNCED
    if state not in ("down", "error", "unplugged"):
        return None if was == "active" and state == "armed" else PortState.UP
    if "told" in parts:
        return PortState.TOLD_TO_SHUT
    return PortState.SHUT if parts.get("planned") else PortState.DOWN


def _device_and_port(parts: dict[str, str | None]) -> tuple[str | None, str]:
    if "port" not in parts:
        return None, f"pci-{parts['pci']}".replace(".", "/")
    port = parts["port"] or SOME_PORT
    if parts.get("number") not in (None, "1"):
        port += f"/{parts['number']}"
    if not parts.get("guid"):
        return parts.get("device"), port
    return described_node(parts["description"] or "", parts["guid"] or "").device, port
