"""Tells which of a host's GPUs or NICs has an index or a PCI address."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from twin.importers.evidence import gpu_port
from twin.io.device_names import PortId


class HostParts:
    """Hosts are taken to be built alike, and nvidia-smi counts GPUs in the order of addresses."""

    def __init__(
        self, parts: Iterable[PortId], indices: Mapping[PortId, int], per_host: int
    ) -> None:
        self._per_host, self._indices = per_host, dict(indices)
        self._by_name = {port.name: index for port, index in indices.items()}
        addresses = defaultdict(set)
        for name in (*(port.name for port in parts), *self._by_name):
            if "@" in name:
                addresses[name[:3]].add(name)
        self._ranks = {name: n for own in addresses.values() for n, name in enumerate(sorted(own))}
        self._are_all_gpus = len(addresses["gpu"]) == per_host
        self.mapped: dict[PortId, int] = {}
        """The GPU of the fabric, where a map gives it."""

    def same(self, part: PortId) -> PortId:
        """A GPU under its index, if DCGM gave that for its address."""
        is_known = part in self._indices and part not in self.mapped
        return gpu_port(part.device, str(self._indices[part])) if is_known else part

    def index(self, part: PortId) -> int:
        given = self._indices.get(part, self._by_name.get(part.name, self._ranks.get(part.name)))
        return (int(part.name[3:]) if given is None else given) % self._per_host

    def is_guess(self, part: PortId) -> bool:
        if self._per_host == 1 and "@" in part.name:
            return False
        if "@" not in part.name:
            return int(part.name[3:]) >= self._per_host
        is_gpu = part.name.startswith("gpu")
        return not (part.name in self._by_name or (is_gpu and self._are_all_gpus))
