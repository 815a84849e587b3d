"""Presets for real servers and racks, from their makers' public figures."""

from dataclasses import dataclass

from workloads.training.gpus import GPUS


@dataclass(frozen=True)
class System:
    title: str
    gpu: str
    nic: str
    gpus_per_host: int
    gpus_per_node: int

    @property
    def nvlink_rate_bps(self) -> int:
        """The nominal rate of one GPU, in each direction."""
        return GPUS[self.gpu].nvlink_gb_per_s * 8 * 10**9

    def describe(self) -> str:
        return (
            f"{self.title}: hosts of {self.gpus_per_host} {self.gpu}, each with a {self.nic}; "
            f"{GPUS[self.gpu].nvlink_gb_per_s} GB/s in a node of {self.gpus_per_node}"
        )


SYSTEMS = {
    "hgx-h100": System("NVIDIA HGX H100", "h100", "connectx-7", 8, 8),
    "hgx-b200": System("NVIDIA HGX B200", "b200", "connectx-7", 8, 8),
    "gb200-nvl72": System("NVIDIA GB200 NVL72", "gb200", "connectx-8", 4, 72),
    "gb300-nvl72": System("NVIDIA GB300 NVL72", "gb300", "connectx-8", 4, 72),
    "mi355x": System("AMD Instinct MI355X platform", "mi355x", "pollara", 8, 8),
}
TRAY_GPUS = SYSTEMS["gb200-nvl72"].gpus_per_host
"""The GPUs of a host, where an NVLink domain is a rack."""
