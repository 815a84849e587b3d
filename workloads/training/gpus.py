"""GPUs, from their makers' public figures, and the share of their peak that training reaches."""

from dataclasses import dataclass, field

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
    fitted: dict[str, float] = field(default_factory=dict)
    """The efficiency for each family of models that has a published run on it."""
    like: str = ""
    """The GPU whose efficiency stands in for any other family."""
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


_HOPPER = {"bf16": 989.0, "fp8": 1979.0}
_BLACKWELL = {"bf16": 2250.0, "fp8": 4500.0, "fp4": 9000.0}
_GRACE_BLACKWELL = {"bf16": 2500.0, "fp8": 5000.0, "fp4": 10_000.0}

# Fitted by benchmarks/calibration.py to NVIDIA's Megatron-Bridge performance summary (Apache-2.0).
_FITTED = {
    "h100": {"llama": 0.727, "qwen3": 0.658, "gpt-oss": 0.216},
    "b200": {"deepseek": 0.661, "qwen3": 0.273, "gpt-oss": 0.236},
    "b300": {"deepseek": 0.437, "qwen3": 0.442, "gpt-oss": 0.281},
    "gb200": {"llama": 0.68, "deepseek": 0.514, "qwen3": 0.492, "gpt-oss": 0.377},
    "gb300": {"llama": 0.801, "deepseek": 0.645, "qwen3": 0.622, "gpt-oss": 0.431},
}

GPUS = {
    "a100": Gpu("NVIDIA A100 SXM", {"bf16": 312.0}, 300, 2039, like="h100", has_nvls=False),
    "h100": Gpu("NVIDIA H100 SXM", _HOPPER, 450, 3350, _FITTED["h100"], like="b200"),
    "h800": Gpu("NVIDIA H800 SXM", _HOPPER, 200, 3350, like="h100"),
    "h200": Gpu("NVIDIA H200 SXM", _HOPPER, 450, 4800, like="h100"),
    "b200": Gpu("NVIDIA B200", _BLACKWELL, 900, 8000, _FITTED["b200"], like="gb200"),
    "b300": Gpu(
        "NVIDIA B300", _BLACKWELL | {"fp4": 13_500.0}, 900, 8000, _FITTED["b300"], like="gb300"
    ),
    "gb200": Gpu(
        "NVIDIA GB200", _GRACE_BLACKWELL, 900, 8000, _FITTED["gb200"], per_node=_RACK_GPUS
    ),
    "gb300": Gpu(
        "NVIDIA GB300",
        _GRACE_BLACKWELL | {"fp4": 15_000.0},
        900,
        8000,
        _FITTED["gb300"],
        per_node=_RACK_GPUS,
    ),
    "mi300x": Gpu(
        "AMD Instinct MI300X",
        {"bf16": 1307.0, "fp8": 2615.0},
        448,
        5300,
        like="h100",
        has_nvls=False,
        is_meshed=True,
    ),
    "mi355x": Gpu(
        "AMD Instinct MI355X",
        _GRACE_BLACKWELL,
        538,
        8000,
        like="b200",
        has_nvls=False,
        is_meshed=True,
    ),
}
_WIDE_LAYERS = {"mixtral": "llama", "llama4": "llama", "qwen3-dense": "llama"}
"""Families without a published run. Their matrices are as large as Llama's."""


def default_efficiency(gpu: str, family: str) -> float:
    family = _WIDE_LAYERS.get(family, family)
    return GPUS[gpu].fitted.get(family) or default_efficiency(GPUS[gpu].like, family)
