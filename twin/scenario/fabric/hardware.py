"""Presets for real NICs and switches, from their makers' public figures."""

from dataclasses import dataclass

from twin.units import US, format_rate, format_size

_M, _G = 10**6, 10**9


@dataclass(frozen=True)
class DcqcnProfile:
    """A NIC's defaults for the transport's `dcqcn_` keys."""

    g: float
    first_alpha: float
    alpha_period_ps: int
    cut_period_ps: int
    rise_period_ps: int
    byte_counter_bytes: int
    additive_bps: int
    hyper_bps: int


@dataclass(frozen=True)
class EcnProfile:
    """How a switch marks RoCE's packets: from `min_bytes`, with a chance that rises to `pmax`."""

    min_bytes: int
    max_bytes: int
    pmax: float


CONNECTX_DCQCN = DcqcnProfile(
    5 / 1024, 1023 / 1024, US, 4 * US, 300 * US, 32767 * 64, 5 * _M, 50 * _M
)
"""NVIDIA's factory values."""
POLLARA_DCQCN = DcqcnProfile(512 / 1024, 64 / 1024, US, US, US, 431_068, 160 * _M, 300 * _M)
"""AMD's recommended values. They come without units, and are read in NVIDIA's."""
CUMULUS_ECN = EcnProfile(150_000, 1_500_000, 1.0)
SONIC_ECN = EcnProfile(2**20, 2**21, 0.05)


@dataclass(frozen=True)
class NicModel:
    title: str
    splits: tuple[tuple[int, int], ...]
    """The ways to split its bandwidth, as (ports, rate), the default first."""
    dcqcn: DcqcnProfile = CONNECTX_DCQCN

    def describe(self) -> str:
        return f"{self.title}: " + " or ".join(f"{n} x {format_rate(r)}" for n, r in self.splits)


@dataclass(frozen=True)
class SwitchModel:
    title: str
    capacity_bps: int
    most_ports: int
    fastest_port_bps: int
    buffer_bytes: int
    ecn: EcnProfile

    def radix(self, link_rate_bps: int) -> int:
        if link_rate_bps > self.fastest_port_bps:
            return 0
        return min(self.most_ports, self.capacity_bps // link_rate_bps)

    def describe(self) -> str:
        buffer = f", {format_size(self.buffer_bytes)} of buffer"
        ports = f"up to {self.most_ports} ports of up to {format_rate(self.fastest_port_bps)}"
        return f"{self.title}: {self.capacity_bps / 1e12:g} Tb/s, {ports}{buffer}"


_SPLITS_800G = ((8, 100 * _G), (4, 200 * _G), (2, 400 * _G), (1, 800 * _G))

NICS = {
    "connectx-7": NicModel("NVIDIA ConnectX-7", ((1, 400 * _G), (2, 200 * _G), (4, 100 * _G))),
    "connectx-8": NicModel("NVIDIA ConnectX-8", _SPLITS_800G),
    "pollara": NicModel(
        "AMD Pensando Pollara 400", ((4, 100 * _G), (2, 200 * _G), (1, 400 * _G)), POLLARA_DCQCN
    ),
    "thor-ultra": NicModel("Broadcom Thor Ultra", _SPLITS_800G),
}
SWITCHES = {
    "spectrum-4": SwitchModel(
        "NVIDIA Spectrum-4", 51_200 * _G, 512, 800 * _G, 158 * _M, CUMULUS_ECN
    ),
    "spectrum-5": SwitchModel(
        "NVIDIA Spectrum-5", 51_200 * _G, 512, 800 * _G, 136 * _M, CUMULUS_ECN
    ),
    "tomahawk-5": SwitchModel(
        "Broadcom Tomahawk 5", 51_200 * _G, 512, 800 * _G, 167 * _M, SONIC_ECN
    ),
    "tomahawk-6": SwitchModel(
        "Broadcom Tomahawk 6", 102_400 * _G, 1024, 1600 * _G, 267 * _M, SONIC_ECN
    ),
}


def nic_model(name: str | None) -> NicModel:
    """The model whose RoCE a fabric has: the one that it names, or else the commonest."""
    return NICS[name or "connectx-7"]


def switch_model(name: str | None) -> SwitchModel:
    return SWITCHES[name or "spectrum-4"]
