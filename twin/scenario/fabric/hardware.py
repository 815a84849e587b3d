"""Presets for real NICs and switches, from their makers' public figures."""

from dataclasses import dataclass

from twin.units import format_rate, format_size

_G = 10**9


@dataclass(frozen=True)
class NicModel:
    title: str
    splits: tuple[tuple[int, int], ...]
    """The ways to split its bandwidth, as (ports, rate), the default first."""

    def describe(self) -> str:
        return f"{self.title}: " + " or ".join(f"{n} x {format_rate(r)}" for n, r in self.splits)


@dataclass(frozen=True)
class SwitchModel:
    title: str
    capacity_bps: int
    most_ports: int
    fastest_port_bps: int
    buffer_bytes: int | None
    """Its shared buffer, where that is published."""

    def radix(self, link_rate_bps: int) -> int:
        if link_rate_bps > self.fastest_port_bps:
            return 0
        return min(self.most_ports, self.capacity_bps // link_rate_bps)

    def describe(self) -> str:
        buffer = f", {format_size(self.buffer_bytes)} of buffer" if self.buffer_bytes else ""
        ports = f"up to {self.most_ports} ports of up to {format_rate(self.fastest_port_bps)}"
        return f"{self.title}: {self.capacity_bps / 1e12:g} Tb/s, {ports}{buffer}"


_SPLITS_800G = ((8, 100 * _G), (4, 200 * _G), (2, 400 * _G), (1, 800 * _G))

NICS = {
    "connectx-7": NicModel("NVIDIA ConnectX-7", ((1, 400 * _G), (2, 200 * _G), (4, 100 * _G))),
    "connectx-8": NicModel("NVIDIA ConnectX-8", _SPLITS_800G),
    "pollara": NicModel("AMD Pensando Pollara 400", ((4, 100 * _G), (2, 200 * _G), (1, 400 * _G))),
    "thor-ultra": NicModel("Broadcom Thor Ultra", _SPLITS_800G),
}
SWITCHES = {
    "spectrum-4": SwitchModel("NVIDIA Spectrum-4", 51_200 * _G, 512, 800 * _G, 158 * 10**6),
    "spectrum-5": SwitchModel("NVIDIA Spectrum-5", 51_200 * _G, 512, 800 * _G, 136 * 10**6),
    "tomahawk-5": SwitchModel("Broadcom Tomahawk 5", 51_200 * _G, 512, 800 * _G, 167 * 10**6),
    "tomahawk-6": SwitchModel("Broadcom Tomahawk 6", 102_400 * _G, 1024, 1600 * _G, 267 * 10**6),
}
