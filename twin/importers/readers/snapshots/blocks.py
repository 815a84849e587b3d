"""Splits a saved session into each command's output, with its host and its time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from twin.importers.evidence import UNDATED
from twin.importers.readers.logs.hosts import heading_hosts, is_like_a_host
from twin.importers.readers.logs.stamps import STAMP, WEEKDAY, StampReader
from twin.io import limits
from twin.io.device_names import PORT_NAME, device_name
from twin.io.files import InputFile
from twin.io.times import SECOND_US

HOST_PREFIX = r"(?:[\w.-]+: )?"
"""What pdsh and clush put before each line."""
_PREFIXED = re.compile(rf"(?!(?i:{PORT_NAME}):)([A-Za-z][\w.-]*):(?: |$)")
_PROMPT = re.compile(
    r"(?:\[?[\w.-]+@(?P<shell>[\w.-]+)[^#$>]{0,80}[#$>]"
    r"|(?P<cli>[A-Za-z][\w.-]*)(?:\([\w-]+\)| \[[\w: -]+\] (?:\(\w+\) )?)?[#>]"
    r"|[$#+](?= (?:sudo |ethtool|mlxlink|mstlink|perfquery|ibstat|show |nvidia-smi)))"
    r"(?P<command>.*)"
)
_BEFORE_A_DATE = re.compile(
    rf"(?i)[\s#=*\[-]*(?:(?:date|time|timestamp|[\w :]*(?:generated|created) (?:on|at)) ?[:=]? *)?"
    rf"(?:{WEEKDAY},? +)?"
)
_UNIX_TIME = re.compile(r"1[0-9]{9}(?:\.[0-9]+)?")
_ZONE_TWICE = re.compile(r"(?<=[0-9]) [A-Z]{3,5}(?= [+-][0-9]{4})")
_LONGEST_HEADING = 120


@dataclass
class Block:
    hosts: list[str]
    """None is named, or else one, but for a heading of `clush -b`."""
    time_us: int
    command: str
    line: int
    lines: list[str] = field(default_factory=list)


def blocks_of(file: InputFile, stamps: StampReader) -> Iterator[Block]:
    file.check_size(file.size_bytes, limits.WHOLE_FILE_BYTES)
    blocks = {"": Block([], UNDATED, "", 1)}
    """The open block of each prefix. The lines of hosts that answer at once are mixed."""
    previous = ""
    for number, line in enumerate(file.lines(), 1):
        prefix, line = "", line.rstrip()
        if (match := _PREFIXED.match(line)) and _is_prefix(match[1], line[match.end() :], blocks):
            prefix, line = match[1], line[match.end() :]
        outer = blocks[""]
        if prefix not in blocks:
            blocks[prefix] = Block([device_name(prefix)], outer.time_us, outer.command, number)
        block = blocks[prefix]
        try:
            following = _begun_by(line, previous, block, stamps)
        except ValueError as refusal:
            raise file.refusal(str(refusal), number) from None
        previous = line
        if following is None:
            block.lines.append(line)
            continue
        following.line = number
        for each in [prefix] if prefix else list(blocks):
            yield blocks.pop(each)
        blocks[prefix] = following
    yield from blocks.values()


def _is_prefix(name: str, rest: str, known: dict[str, Block]) -> bool:
    """Whether it is a host's name, unlike that of a counter in `rx_prio0: 5`."""
    is_a_value = re.fullmatch(r"[0-9]{0,9}|[0-9]{11,}", rest.strip()) is not None
    return name in known or (is_like_a_host(name) and "_" not in name and not is_a_value)


def _begun_by(line: str, previous: str, block: Block, stamps: StampReader) -> Block | None:
    """The next block, if the line is a prompt, a date or a heading that names a host."""
    if line[:1] in " \t" and ":" not in line:
        return None
    if prompt := _PROMPT.match(line):
        host, command = prompt["shell"] or prompt["cli"], prompt["command"]
        if remote := re.search(r"\bssh +(?:\w+@)?([A-Za-z0-9][\w.-]*) ", command):
            host = remote[1]
        return Block([device_name(host)] if host else block.hosts, block.time_us, command, 0)
    if len(line) > _LONGEST_HEADING:
        return None
    if _UNIX_TIME.fullmatch(line):
        return Block(block.hosts, round(float(line) * SECOND_US), block.command, 0)
    if line.count(":") > 1 and (stamp := STAMP.search(dated := _ZONE_TWICE.sub("", line))):
        before, after = dated[: stamp.start()], dated[stamp.end() :]
        words = re.findall(r"[A-Za-z][\w.-]*", _BEFORE_A_DATE.sub("", before, 1) + " " + after)
        if len(words) < 2 and all(map(is_like_a_host, words)):
            hosts = list(map(device_name, words)) or block.hosts
            return Block(hosts, stamps.read(stamp), block.command, 0)
    is_field = line[:1] in " \t" or "..." in line or re.search(r"\w=\w|^(START|END)_", line)
    is_row = "," in line and not previous.startswith("---")
    if (
        not (is_field or is_row)
        and (hosts := heading_hosts(line, previous))
        and is_like_a_host(hosts[0])
    ):
        if not re.fullmatch(f"(?i){PORT_NAME}", hosts[0]):
            return Block(list(map(device_name, hosts)), block.time_us, block.command, 0)
        return Block(block.hosts, block.time_us, f"{block.command} {hosts[0]}", 0)
    return None
