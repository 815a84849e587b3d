"""The key `fabric.file`: cables, Slurm's topology, or htsim's."""

import gc
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from twin.errors import ScenarioError
from twin.io.files import InputFile
from twin.io.text import read_bytes
from twin.scenario.document import Document
from twin.scenario.fabric.cabled import CabledFabric
from twin.scenario.fabric.section import Fabric
from twin.scenario.fabric.slurm import with_slurm
from twin.scenario.htsim.topology_file import HTSIM_DEFAULTS, read_topology
from twin.scenario.notation import shown
from twin.scenario.problems import Problems
from twin.scenario.wiring.formats.kinds import KNOWN_FORMATS, WiringFile, read_wiring
from twin.scenario.wiring.listing import Listing

_KEY = ("fabric", "file")
_HTSIMS = re.compile(r"(?im)^\s*(Nodes|Tiers?|Podsize)\s+[0-9]+\s*(#.*)?$")


@contextmanager
def _uncollected() -> Iterator[None]:
    """A large file makes millions of tuples and no cycles. Looking for some doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_fabric_file(
    entries: Mapping[str, object], document: Document
) -> tuple[dict[str, object], WiringFile | None]:
    """Returns the section with what its file implies. Nothing else can be checked without that."""
    problems, name = document.problems, entries["file"]
    given = {key: value for key, value in entries.items() if key != "file" and value is not None}
    read: dict[str, object] = {}
    try:
        if not isinstance(name, str) or not name:
            raise ScenarioError(f"must be the path of a file, such as a .csv, not {shown(name)}")
        path = document.find_file(_KEY, name)
        with _uncollected():
            file = read_wiring(path)
        if file:
            kind = {"kind": "cabled"} if isinstance(file.content, Listing) else {}
            return {**entries, **kind, **given}, file
        if not _HTSIMS.search(InputFile(path).head):
            raise ScenarioError(
                f"{path}: is of an unknown format. The twin reads htsim's .topo, {KNOWN_FORMATS}"
            )
        read = read_topology(read_bytes(path), str(path))
    except ScenarioError as refusal:
        problems.add(_KEY, str(refusal))
    if "kind" in given and given["kind"] == read.get("kind"):
        del given["kind"]
    for clash in given.keys() & {*read, "nic"} if read else ():
        problems.add(("fabric", clash), f"cannot go with file, which sets the links; change {name}")
    problems.raise_any()
    return HTSIM_DEFAULTS | read | given, None


def wired(
    fabric: Fabric, file: WiringFile, usual_node: int | None, problems: Problems
) -> Fabric | None:
    """Like `Fabric.resolve`, for a fabric that has a file."""
    content = file.content
    try:
        if not isinstance(content, Listing):
            return with_slurm(fabric, file, content, usual_node, problems)
        if not isinstance(fabric, CabledFabric):
            problems.add(("fabric", "kind"), f"cannot go with file: {file.name} gives the shape")
            return None
        with _uncollected():
            fabric = fabric.with_cables(file, content, usual_node, problems)
    except ValueError as refusal:
        is_placed = isinstance(refusal, ScenarioError)
        problems.add(_KEY, str(refusal) if is_placed else f"{content.file.path}: {refusal}")
        return None
    return fabric.resolve(problems, usual_node)
