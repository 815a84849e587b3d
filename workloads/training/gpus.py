"""GPUs, from their makers' public figures, and the share of their peak that training reaches."""

from dataclasses import dataclass

from workloads.training.architecture import Flops

SERVER_GPUS, _RACK_GPUS = 8, 72


@dataclass(frozen=True)
class Gpu:
    title: str
    peak_tflops: dict[str, float]
    """The peak without sparsity, for each precision that it has."""
    nvlink_gb_per_s: int
    """The NVLink rate in one direction."""
    memory_gb_per_s: int
    memory_gb: int
    product_share: float
    """The share of the bf16 peak that large matrix products sustain."""
    expert_share: float
    """The speed of the grouped products of narrow experts, over that of those large ones."""
    per_node: int = SERVER_GPUS
    """The size of its usual NVLink domain."""
    has_nvls: bool = True
    """Whether its node's switch can reduce."""
    is_meshed: bool = False
    """Whether its node has no switch, but one link between each two GPUs."""

    def seconds(self, flops: Flops, precision: str, efficiency: float) -> float:
        """Efficiency is the share of the peak in bf16. A narrower precision shortens the matrix
        products, and not the time that is lost around them.
        """
        wide, narrow = (self.peak_tflops[each] * 1e12 for each in ("bf16", precision))
        return sum(flops) / wide / efficiency - flops.linear * (1 / wide - 1 / narrow)


def _peaks(bf16: float, fp8: float, fp4: float | None = None) -> dict[str, float]:
    narrowest = {"mxfp8": fp8, "fp4": fp4} if fp4 else {}
    return {"bf16": bf16, "fp8": fp8} | narrowest


_HOPPER = _peaks(989, 1979)

# The two shares, fitted by benchmarks/calibration.py to NVIDIA's Megatron-Bridge performance
# summary (Apache-2.0). GPUs that it does not have take those of a like one.
_HOPPER_SHARE, _BLACKWELL_SHARE, _ULTRA_SHARE = 0.625, 0.582, 0.786
_IN_SERVER, _IN_RACK = 0.336, 0.703
_H100 = _HOPPER_SHARE, _IN_SERVER
_B200, _GB200 = (_BLACKWELL_SHARE, _IN_SERVER), (_BLACKWELL_SHARE, _IN_RACK)
_B300, _GB300 = (_ULTRA_SHARE, _IN_SERVER), (_ULTRA_SHARE, _IN_RACK)

GPUS = {
    "a100": Gpu("NVIDIA A100 SXM", {"bf16": 312.0}, 300, 2039, 80, *_H100, has_nvls=False),
    "h100": Gpu("NVIDIA H100 SXM", _HOPPER, 450, 3350, 80, *_H100),
    "h800": Gpu("NVIDIA H800 SXM", _HOPPER, 200, 3350, 80, *_H100),
    "h200": Gpu("NVIDIA H200 SXM", _HOPPER, 450, 4800, 141, *_H100),
    "b200": Gpu("NVIDIA B200", _peaks(2250, 4500, 9000), 900, 8000, 180, *_B200),
    "b300": Gpu("NVIDIA B300", _peaks(2250, 4500, 13_500), 900, 8000, 288, *_B300),
    "gb200": Gpu("NVIDIA GB200", _peaks(2500, 5000, 10_000), 900, 8000, 186, *_GB200, _RACK_GPUS),
    "gb300": Gpu("NVIDIA GB300", _peaks(2500, 5000, 15_000), 900, 8000, 288, *_GB300, _RACK_GPUS),
    "mi300x": Gpu(
        "AMD Instinct MI300X",
        _peaks(1307, 2615),
        448,
        5300,
        192,
        *_H100,
        has_nvls=False,
        is_meshed=True,
    ),
    "mi355x": Gpu(
        "AMD Instinct MI355X",
        _peaks(2500, 5000, 10_000),
        538,
        8000,
        288,
        *_B200,
        has_nvls=False,
        is_meshed=True,
    ),
}
