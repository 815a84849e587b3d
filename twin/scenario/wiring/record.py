"""What a loaded fabric keeps of its wiring file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from twin.scenario.wiring.notes import Note
from twin.topology.cabled import Cabling


@dataclass(frozen=True)
class Wiring:
    name: str = field(compare=False)
    content: bytes = field(repr=False)
    format: str
    notes: tuple[Note, ...] = field(compare=False, repr=False)
    cabling: Cabling | None = field(default=None, repr=False)
    """None where the file has no cables, and the scenario gives the fabric's shape."""
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False, repr=False)
    """They stand under the scenario's own `names`."""
    faults: tuple[Mapping[str, object], ...] = field(default=(), compare=False, repr=False)
    """Its missing and slow cables, as a scenario would have them."""
    vacant_gpus: tuple[int, ...] = field(default=(), repr=False)
    """The places that make racks and leaves equal, where the cluster has no host."""
    cut_off_gpus: tuple[int, ...] = field(default=(), repr=False)
    """The GPUs of hosts in which a NIC has no cable. Only a job that names them gets them."""
