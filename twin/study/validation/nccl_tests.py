"""Published times of NCCL's collectives on real servers and racks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from twin.study.validation.rows import FigureUnit, Row, near
from twin.study.validation.runner import ScenarioRunner
from twin.units import GIB, KIB, MIB, SIZE, US

GROUP = "nccl-tests"
_LARGE_BYTES, _LARGE_PERCENT, _SMALL_PERCENT = 128 * MIB, 10, 30
_MICROSECONDS = FigureUnit(" µs", 0)


class Series(NamedTuple):
    title: str
    changes: Mapping[str, object]
    times_us: Mapping[int, float]
    """By size."""
    inputs: tuple[int, ...] = ()
    """The sizes whose figure gave a default."""
    if_missed: str = ""


def _from_bus(gpus: int, first_bytes: int, *rates_gb_per_s: float) -> dict[int, float]:
    """The times of all-reduces that each are four times the last, from their bus bandwidths."""
    sizes = (first_bytes << 2 * place for place in range(len(rates_gb_per_s)))
    return {
        size: 2 * (gpus - 1) / gpus * size / rate / 1e3
        for size, rate in zip(sizes, rates_gb_per_s, strict=True)
    }


def _doubling(first_bytes: int, *times_us: float) -> dict[int, float]:
    return {first_bytes << place: time_us for place, time_us in enumerate(times_us)}


def _racks(gpus: int) -> dict[str, object]:
    """CoreWeave's are on InfiniBand, whose rate and wiring are not given."""
    changes: dict[str, object] = {"fabric.system": "gb200-nvl72", "fabric.gpus": gpus}
    return changes | {"fabric.nic": "connectx-7", "transport.kind": "infiniband"}


def _mi355x(gpus: int, op: str) -> dict[str, object]:
    """Oracle's are on RoCE, whose wiring is not given."""
    changes: dict[str, object] = {"fabric.system": "mi355x", "fabric.gpus": gpus}
    return changes | {"fabric.planes": 1, "transport.kind": "roce", "workload.step.0.op": op}


_ALGORITHM = "workload.step.0.algorithm"
_RCCL = "These ran AMD's RCCL, on a wiring that is not published."
# fmt: off
SERIES = (
    # NVIDIA/dgxc-benchmarking (MIT)
    Series("8 H100", {}, _doubling(512 * MIB, 2151, 4029.4, 7939.1, 15749, 31307, 62648),
           inputs=(8 * GIB,)),
    # Azure/AI-benchmarking-guide (MIT), ND H100 v5 and ND GB200 v6
    Series("8 H100, NVLS", {_ALGORITHM: "nvls"},
           _from_bus(8, 2 * KIB, 0.14, 0.53, 1.71, 5.4, 21.35, 81.93, 172.13, 295.53, 400.61),
           if_missed="The twin charges NVLS a whole loop for each copy, which is too much where "
           "the op is one loop long."),
    Series("4 GB200, ring",
           {"fabric.system": "gb200-nvl72", "fabric.gpus": 4, "fabric.gpus_per_node": 4,
            _ALGORITHM: "ring"},
           _from_bus(4, 2 * KIB, 0.19, 0.76, 2.88, 11.29, 44.07, 110.43, 253.46, 422.62, 574.19,
                     618.74, 666.63, 679.61),
           inputs=(2 * KIB,),
           if_missed="Real rings approach their peak more slowly than latency alone explains."),
    # stas00/ml-engineering, network/README.md (CC BY-SA 4.0)
    Series("8 B200, from PyTorch", {"fabric.system": "hgx-b200"},
           _from_bus(8, 32 * KIB, 1.2, 4.86, 18.71, 63.09, 126.49, 325.97, 568.38, 688.99, 734.97,
                     839.07),
           inputs=(8 * GIB,),
           if_missed="No call from PyTorch took under 47 µs there, and `launch_time` is that of "
           "nccl-tests. That machine's tuner is also AWS's own."),
    # coreweave/nccl-tests, README.md
    Series("72 GB200", _racks(72), _doubling(512 * MIB, 1806.7, 3108.8, 5589.1, 10094, 20299),
           inputs=(8 * GIB,)),
    # The table of two racks lists a rank 143, but its busbw over its algbw is that of 128 ranks.
    Series("128 GB200", _racks(144) | {"workload.gpus_used_per_node": 64},
           _doubling(512 * MIB, 2156.8, 3574.4, 6264, 11469, 21493, 42067)),
    Series("1,440 GB200", _racks(1440), {512 * MIB: 7108.4, 8 * GIB: 45004},
           if_missed="The twin's tuner chooses NVLS. The published times grow as a ring's would, "
           "at 430 GB/s and 1.9 µs a hop, and neither the algorithm nor the network is given."),
    # oracle-quickstart/oci-gpu-quickstarts (UPL-1.0)
    Series("16 MI355X", _mi355x(16, "all_reduce"), _doubling(8 * GIB, 43674, 86980),
           if_missed=_RCCL),
    Series("32 MI355X", _mi355x(32, "all_reduce"), _doubling(8 * GIB, 44952, 89839),
           if_missed=_RCCL),
    Series("16 MI355X, all-to-all", _mi355x(16, "all_to_all"), _doubling(8 * GIB, 92988, 185711),
           if_missed=_RCCL),
    Series("32 MI355X, all-to-all", _mi355x(32, "all_to_all"), _doubling(8 * GIB, 165769, 328749),
           if_missed=_RCCL),
)
# fmt: on


def _row(runner: ScenarioRunner, series: Series, size_bytes: int) -> Row:
    step = runner.run({**series.changes, "workload.step.0.size": f"{size_bytes}B"}).steps[-1]
    real_us = series.times_us[size_bytes]
    row = near(
        f"{series.title}, {SIZE.write(size_bytes)}",
        _MICROSECONDS.show(real_us),
        (step.end_ps - step.start_ps) / US,
        _MICROSECONDS,
        real_us,
        _LARGE_PERCENT if size_bytes >= _LARGE_BYTES else _SMALL_PERCENT,
    )
    return replace(row, is_calibration=size_bytes in series.inputs).if_missed(series.if_missed)


def collectives(runner: ScenarioRunner) -> Iterator[Row]:
    for series in SERIES:
        for size_bytes in series.times_us:
            yield _row(runner, series, size_bytes)
