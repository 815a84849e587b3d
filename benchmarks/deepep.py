"""Holds the twin against DeepEP's published times: `python -m benchmarks.deepep`.

The figures are from README.md and docs/legacy.md of github.com/deepseek-ai/DeepEP (MIT). All have
DeepSeek-V3's shape, an FP8 dispatch, nodes of 8 GPUs and InfiniBand at 400 Gb/s.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import twin
from benchmarks.calibration import markdown_table
from workloads.dispatch import DIRECTIONS
from workloads.training.architecture import Experts

_HIDDEN, _EXPERTS, _TOP_K, _NODE = 7168, 256, 8, 8
_TOKEN_BYTES = 7392, 14_336


class Published(NamedTuple):
    kernels: str
    ranks: int
    figures: tuple[int, int]
    """Of the dispatch and the combine: µs for the low-latency kernels, and otherwise GB/s."""
    nvlink_gb_per_s: int = 200

    @property
    def is_low_latency(self) -> bool:
        return self.kernels == "V1 low latency"

    @property
    def tokens(self) -> int:
        return {"V1": 4096, "V2": 8192}.get(self.kernels, 128)

    @property
    def limits(self) -> dict[str, int]:
        """V1's test gives each node a group of experts, and a token 4 of them at most."""
        nodes = self.ranks // _NODE if self.kernels == "V1" else 1
        return {"expert_groups": nodes, "groups_per_token": min(nodes, 4)} if nodes > 1 else {}

    def times_s(self) -> list[float]:
        """A rate counts a token once for each node that it reaches, its own too, or within one node
        for each GPU."""
        if self.is_low_latency:
            return [each * 1e-6 for each in self.figures]
        experts = Experts(_EXPERTS, _TOP_K, 0, (), 0, *self.limits.values())
        reached = experts.nodes_per_token(self.ranks // _NODE if self.ranks > _NODE else _NODE)
        pairs = zip(_TOKEN_BYTES, self.figures, strict=True)
        return [self.tokens * reached * size / (rate * 1e9) for size, rate in pairs]


PUBLISHED = [
    Published("V1", 8, (153, 158)),
    Published("V1", 16, (43, 43)),
    Published("V1", 32, (58, 57)),
    Published("V1", 64, (51, 50)),
    Published("V1 low latency", 8, (77, 114)),
    Published("V1 low latency", 16, (118, 195)),
    Published("V1 low latency", 32, (155, 273)),
    Published("V1 low latency", 64, (173, 314)),
    Published("V1 low latency", 128, (192, 369)),
    Published("V1 low latency", 256, (194, 360)),
    # These name only the architecture. 90 GB/s is beyond an H800's NVLink, so it is an H100's.
    Published("V2", 16, (90, 81), 450),
    Published("V2", 32, (61, 61), 450),
    Published("V2", 8, (726, 740), 900),
    Published("V2", 16, (90, 91), 900),
]


def scenario_of(run: Published, fidelity: str) -> dict[str, Any]:
    shape = {"tokens": run.tokens, "hidden": _HIDDEN, "experts": _EXPERTS, "top_k": _TOP_K}
    dispatch = "deepep_low_latency" if run.is_low_latency else "deepep"
    op = {"op": "moe", "skew": 1, "dispatch": dispatch, "dispatch_precision": "fp8"}
    fabric = {"gpus": run.ranks, "gpus_per_node": _NODE, "planes": 1, "link_rate": "400Gb/s"}
    return {
        "fidelity": fidelity,
        "fabric": fabric | {"nvlink_rate": f"{8 * run.nvlink_gb_per_s}Gb/s"},
        "transport": {"kind": "infiniband"},
        "workload": {"step": [op | shape | run.limits]},
    }


def simulated_s(run: Published, fidelity: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        scenario = twin.load(scenario_of(run, fidelity))
        summary = twin.run(scenario, out=Path(folder) / "run", local=True).summary
    return [summary["collectives"][name]["mean_s"] for name in DIRECTIONS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fidelity", choices=("packet", "hybrid"), default="packet")
    fidelity, rows = parser.parse_args().fidelity, []
    for run in PUBLISHED:
        pairs = zip(run.times_s(), simulated_s(run, fidelity), strict=True)
        cells = [f"{real * 1e6:,.0f} µs, {ours / real - 1:+.0%}" for real, ours in pairs]
        rows.append((run.kernels, run.nvlink_gb_per_s, run.ranks, *cells))
    print(markdown_table(("Kernels", "NVLink, GB/s", "EP", "Dispatch", "Combine"), rows))


if __name__ == "__main__":
    main()
