"""The tools whose output is read. One file may hold that of several."""

import re
from collections.abc import Callable
from typing import NamedTuple

from twin.errors import ScenarioError
from twin.importers.evidence import Evidence, FileStats
from twin.importers.readers.logs.stamps import StampReader
from twin.importers.readers.snapshots import exposition, ibdiagnet, infiniband, servers, switches
from twin.importers.readers.snapshots.blocks import HOST_PREFIX, blocks_of
from twin.importers.readers.snapshots.recorder import Recorder
from twin.io.files import InputFile, clean


class _Tool(NamedTuple):
    name: str
    mark: str
    """A pattern for the start of a line that only this tool prints."""
    read: Callable[[Recorder], None]


_TOOLS = [
    _Tool("perfquery", infiniband.PERFQUERY.pattern, infiniband.read_perfquery),
    _Tool(
        "ibqueryerrors",
        rf"{infiniband.QUERY_ERRORS.pattern}|## Summary: \d+ nodes checked",
        infiniband.read_query_errors,
    ),
    _Tool("iblinkinfo", r"(?!.*Link info:).*\d\[[ \d]*\] ==\(", infiniband.read_link_info),
    _Tool("ibstat", infiniband.IBSTAT.pattern, infiniband.read_ibstat),
    _Tool("ibnetdiscover", infiniband.DISCOVERED.pattern, infiniband.read_discovered),
    _Tool("ibnetdiscover", infiniband.LISTED.pattern, infiniband.read_listed),
    _Tool("ibdiagnet", ibdiagnet.PM.pattern, ibdiagnet.read_pm),
    _Tool("ibdiagnet", r"START_(?:NODES|PM_INFO|RUN_INFO)$", ibdiagnet.read_database),
    _Tool("ibdiagnet", ibdiagnet.LOG.pattern, ibdiagnet.read_log),
    _Tool("ethtool", servers.ETHTOOL.pattern, servers.read_ethtool),
    _Tool("mlxlink", servers.MLXLINK.pattern, servers.read_mlxlink),
    _Tool("nvidia-smi", servers.NVLINK.pattern, servers.read_nvlink),
    _Tool("show", switches.TABLE.pattern, switches.read_tables),
    _Tool("show", switches.DETAILS.pattern, switches.read_details),
    _Tool("/metrics", exposition.SAMPLE.pattern, exposition.read_page),
]
_MARKS = [re.compile(rf"^{HOST_PREFIX}(?:{tool.mark})", re.MULTILINE) for tool in _TOOLS]
_READ_CHARACTERS = 2000


def _tools_in(lines: list[str]) -> list[_Tool]:
    text = "\n".join(line[:_READ_CHARACTERS].rstrip() for line in lines if line.strip())
    return [tool for tool, mark in zip(_TOOLS, _MARKS, strict=True) if mark.search(text)]


def is_snapshot(head: str) -> bool:
    return bool(_tools_in(clean(head).splitlines()))


def read_snapshots(file: InputFile, evidence: Evidence, stamps: StampReader) -> FileStats:
    out, names = Recorder(file, evidence), dict[str, None]()
    for out.block in blocks_of(file, stamps):
        out.block.lines = [line[:_READ_CHARACTERS] for line in out.block.lines]
        for tool in _tools_in(out.block.lines):
            names[tool.name] = None
            try:
                tool.read(out)
            except ScenarioError:
                raise
            except ValueError as refusal:
                problem = f"the output of {tool.name} from here on is damaged: {refusal}"
                raise file.refusal(problem, out.block.line) from None
    evidence.has_snapshots = True
    return out.stats(list(names))
