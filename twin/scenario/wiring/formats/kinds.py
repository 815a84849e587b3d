"""Tells a wiring file's format from its content. A new format needs only its reader listed here."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from twin.errors import ScenarioError
from twin.io import limits
from twin.io.files import InputFile, Source
from twin.io.text import read_bytes
from twin.scenario.wiring.formats.containerlab import read_containerlab
from twin.scenario.wiring.formats.documents import documents, is_json
from twin.scenario.wiring.formats.dot import read_dot
from twin.scenario.wiring.formats.ibnetdiscover import read_ibnetdiscover
from twin.scenario.wiring.formats.lldp import device_of_file, read_lldp
from twin.scenario.wiring.formats.netbox import read_netbox
from twin.scenario.wiring.formats.netq import read_netq
from twin.scenario.wiring.formats.slurm import SlurmTopology, read_slurm
from twin.scenario.wiring.formats.table import read_table
from twin.scenario.wiring.listing import Listing
from twin.units import format_size

Content = Listing | SlurmTopology

CABLING_TABLE, IBNETDISCOVER = "cabling table", "ibnetdiscover"
_OF_TEXT: dict[str, Callable[[InputFile], Content | None]] = {
    IBNETDISCOVER: read_ibnetdiscover,
    "Slurm topology": read_slurm,
    "PTM topology": read_dot,
    "containerlab": read_containerlab,
    CABLING_TABLE: read_table,
}
_OF_JSON: dict[str, Callable[[InputFile, list[Any]], Content | None]] = {
    "NetQ graph": read_netq,
    "NetBox cables": read_netbox,
    "LLDP neighbours": read_lldp,
}
"""A reader returns None for a file that is not of its format."""
KNOWN_FORMATS = (
    "ibnetdiscover's output, Slurm's topology, PTM's topology.dot, containerlab, "
    "NetQ's graph, LLDP neighbours as JSON, NetBox's cables, SONiC's links, or a table with a "
    "header like device,port,peer_device,peer_port"
)


class WiringFile(NamedTuple):
    name: str
    saved: bytes
    """What a run folder keeps."""
    format: str
    content: Content


def read_wiring(path: Path) -> WiringFile | None:
    """Reads a file, or a folder of LLDP outputs. Returns None if the format is unknown."""
    if path.is_dir():
        return _read_folder(path)
    file = InputFile(_within_limit(path, [path]))
    _check_size(path, file.size_bytes)
    if not file.head.strip():
        raise file.refusal("is empty")
    if is_json(file):
        values = documents(file)
        readings = ((name, read(file, values)) for name, read in _OF_JSON.items())
    else:
        readings = ((name, read(file)) for name, read in _OF_TEXT.items())
    for name, content in readings:
        if content is not None:
            return WiringFile(path.name, read_bytes(path), name, content)
    return None


def _read_folder(folder: Path) -> WiringFile:
    paths = sorted(path for path in folder.iterdir() if ".json" in path.suffixes)
    _within_limit(folder, paths)
    outputs, size_bytes = [], 0
    for file in map(InputFile, paths):
        _check_size(folder, size_bytes := size_bytes + file.size_bytes)
        outputs.append({"hostname": device_of_file(file.path.name), "output": documents(file)})
    saved = json.dumps(outputs, separators=(",", ":")).encode()
    if (listing := read_lldp(Source(folder), [outputs])) is None:
        raise Source(folder).refusal(
            "is a folder with no LLDP neighbours in files like leaf01.json"
        )
    return WiringFile(f"{folder.resolve().name}.json", saved, "LLDP neighbours", listing)


def _within_limit(path: Path, files: list[Path]) -> Path:
    _check_size(path, sum(each.stat().st_size for each in files if each.is_file()))
    return path


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > limits.WHOLE_FILE_BYTES:
        most = format_size(limits.WHOLE_FILE_BYTES)
        raise ScenarioError(f"{path}: holds more than the limit of {most} for a fabric's wiring")
