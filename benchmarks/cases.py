"""The benchmarks. A figure is a ratio within one run, unless it is in seconds or bytes."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from ruamel.yaml import YAML

import twin
from actors import GroupStatus
from actors.local import LocalGroup
from benchmarks import measure
from benchmarks.measure import Measurement
from twin.scenario import load, shipped

Op = dict[str, Any]

_GIB = 2**30
_METRICS_PORT = 19465
_TOPOLOGY = """\
Nodes 1024\nTiers 2\nPodsize 1024
Tier 0\nDownlink_speed_Gbps 100\nRadix_Down 32\nRadix_Up 32\nDownlink_Latency_ns 1000
Switch_Latency_ns 0
Tier 1\nDownlink_speed_Gbps 100\nRadix_Down 32\nDownlink_Latency_ns 1000\nSwitch_Latency_ns 0
"""


class Figure(NamedTuple):
    work: str
    target: str
    measured: str
    met: bool


def _median(scenario: dict[str, Any], *flags: str, runs: int = 3) -> Measurement:
    measured = [measure.twin(scenario, *flags) for _ in range(runs)]
    return sorted(measured, key=lambda run: run.rate)[runs // 2]


class Suite:
    def __init__(self, htsim: Path | None, files: Path | None) -> None:
        self.htsim, self.files = htsim, files
        self.on_ray: dict[str, Measurement] = {}
        """Runs on the default actors, which `twin check` estimates."""

    def paired(self, name: str, scenario: dict[str, Any]) -> tuple[Measurement, Measurement]:
        """The medians of three default runs and three with `--local`, which take turns."""
        pairs = [(measure.twin(scenario), measure.twin(scenario, "--local")) for _ in range(3)]
        default, local = (
            sorted(runs, key=lambda run: run.rate)[1] for runs in zip(*pairs, strict=True)
        )
        self.on_ray[name] = default
        return default, local

    def ray(self, name: str, scenario: dict[str, Any], runs: int = 1) -> Measurement:
        if name not in self.on_ray:
            self.on_ray[name] = _median(scenario, runs=runs)
        return self.on_ray[name]


def _job(gpus: int, *step: Op, steps: int = 1, faults: Any = (), **fabric: Any) -> dict[str, Any]:
    workload = {"steps": steps, "step": step}
    return {"fabric": {"gpus": gpus, **fabric}, "workload": workload, "faults": list(faults)}


def _permutation(size: str) -> Op:
    return {"op": "permutation", "size": size}


def _ring(size: str) -> Op:
    return {"op": "all_reduce", "size": size, "algorithm": "ring"}


def _millions(rate: float) -> str:
    return f"{rate / 1e6:.2f} M packets/s"


def _at_least(work: str, target: float, rate: float, against: float) -> Figure:
    measured = f"{rate / against:.2f} x ({_millions(rate)})"
    return Figure(work, f"at least {target:g} x", measured, rate / against >= target)


def _at_most(work: str, target: float, value: float, unit: str, detail: str = "") -> Figure:
    measured = f"{value:.2f} {unit}" + (f" ({detail})" if detail else "")
    return Figure(work, f"at most {target:g} {unit}", measured, value <= target)


def _htsim_files(suite: Suite, folder: Path) -> tuple[Path, Path]:
    if suite.files:
        return suite.files / "perm1024-32mb.cm", suite.files / "n1024.topo"
    ring = random.Random(1).sample(range(1024), 1024)
    flows = (f"{ring[n - 1]}->{ring[n]} id {n + 1} start 0 size 32000000\n" for n in range(1024))
    (folder / "m.cm").write_text("Nodes 1024\nConnections 1024\n" + "".join(flows))
    (folder / "t.topo").write_text(_TOPOLOGY)
    return folder / "m.cm", folder / "t.topo"


def htsim(suite: Suite) -> Iterator[Figure]:
    assert suite.htsim
    with tempfile.TemporaryDirectory() as folder:
        matrix, topology = _htsim_files(suite, Path(folder))
        flows = {"op": "flows", "file": str(matrix)}
        theirs = {"fabric": {"file": str(topology)}, "workload": {"step": [flows]}}
        default, local = suite.paired("htsim's files", theirs)
        base = measure.htsim_rate(suite.htsim, matrix, topology)
    work = f"htsim's own files, against htsim's {base:,.0f} packets/s"
    yield _at_least(work, 70, default.rate, base)
    yield _at_least("The same, against `--local`", 1.25, default.rate, local.rate)


_EIGHT_PLANES = _job(1024, _permutation("32MB"))


def actors(suite: Suite) -> Iterator[Figure]:
    one_plane = _job(1024, _permutation("32MB"), planes=1, gpus_per_t0=32)
    for name, job in (("one plane", one_plane), ("8 planes", _EIGHT_PLANES)):
        default, local = suite.paired(name, job)
        work = f"32 MB permutation, 1,024 GPUs, {name}, against `--local`"
        yield _at_least(work, 1.25, default.rate, local.rate)
        each_bytes = default.loopback_bytes / default.summary["packets"]["data"]
        yield _at_most("The same: bytes on the sockets for a data packet", 160, each_bytes, "B")


def demo(suite: Suite) -> Iterator[Figure]:
    default, local = suite.paired("demo", YAML(typ="safe").load(shipped()["t1-reboot"]))
    yield _at_least("`make demo`, against `--local`", 1, default.rate, local.rate)


def transports(suite: Suite) -> Iterator[Figure]:
    for kind in ("uet", "roce", "infiniband"):
        job = _job(1024, _permutation("32MB"), planes=1, gpus_per_t0=32)
        default, local = suite.paired(kind, job | {"transport": {"kind": kind}})
        work = f"32 MB permutation, 1,024 GPUs, one plane, `{kind}`, against `--local`"
        yield _at_least(work, 1.25, default.rate, local.rate)


def collectives(suite: Suite) -> Iterator[Figure]:
    base = suite.ray("8 planes", _EIGHT_PLANES, runs=3).rate
    moe = {"op": "moe", "tokens": 128, "hidden": 4096, "experts": 64, "top_k": 2, "group_size": 64}
    for name, job in (
        ("Ring AllReduce of 16 MB", _job(1024, _ring("16MB"))),
        ("MoE in groups of 64", _job(1024, moe | {"skew": 1.5}, steps=6)),
    ):
        work = f"{name}, 1,024 GPUs, against the permutation"
        yield _at_least(work, 0.5, suite.ray(name, job).rate, base)


def nccl(suite: Suite) -> Iterator[Figure]:
    for gpus, size in ((64, "256MB"), (1024, "16MB")):
        job = _job(gpus, _ring(size))
        ideal = job | {"workload": job["workload"] | {"library": "ideal"}}
        work = f"Ring AllReduce of {size} on {gpus:,} GPUs: `nccl` against `ideal`"
        yield _at_least(work, 0.8, _median(job).rate, _median(ideal).rate)


def scale(suite: Suite) -> Iterator[Figure]:
    dying = [{"kind": "down", "target": "p0-t1-3", "at": "9us"}]
    large = suite.ray("131,072 GPUs", _job(131_072, _permutation("1MiB"), faults=dying))
    small = suite.ray("1 MiB", _job(1024, _permutation("1MiB"), steps=32, faults=dying), runs=3)
    work = "131,072 GPUs, 8 planes, 1 MiB permutation, a T1 dying midway, Ray"
    yield _at_most(f"{work}: the whole command", 90, large.total_s, "s", _millions(large.rate))
    yield _at_most("The same: memory of all processes", 6, large.peak_bytes / _GIB, "GiB")
    yield _at_most(
        "The same: cost per packet, against 1,024 GPUs", 1.7, small.rate / large.rate, "x"
    )


def sparse(suite: Suite) -> Iterator[Figure]:
    few, many = (
        suite.ray(f"2 of {gpus:,}", _job(gpus, {"op": "flows", "list": [flow]}))
        for gpus in (64, 131_072)
        for flow in [{"from": 0, "to": gpus - 1, "size": "6GB"}]
    )
    work = "Two busy NICs among 131,072: cost per packet, against 64"
    yield _at_most(work, 2, few.rate / many.rate, "x")


def idle(suite: Suite) -> Iterator[Figure]:
    def job(milliseconds: int) -> dict[str, Any]:
        at, lasts = f"{10 * milliseconds}ms", f"{120 * milliseconds}ms"
        reboot = {"kind": "reboot", "target": "p0-t1-3", "at": at, "for": lasts}
        step = {"op": "compute", "time": f"{milliseconds}ms"}, {"op": "all_to_all", "size": "1MB"}
        return _job(64, *step, steps=150, faults=[reboot])

    long, short = suite.ray("two minutes", job(1000)), suite.ray("120 ms", job(1))
    work = "A two-minute reboot, mostly computing: wall time against the same packets in 120 ms"
    yield _at_most(work, 1.5, long.run_s / short.run_s, "x", f"{long.run_s:.1f} s")


def start_up(suite: Suite) -> Iterator[Figure]:
    tiny = _job(64, _permutation("1B"))
    yield _at_most(
        "Start-up without Ray: the whole command", 3, measure.twin(tiny, "--local").total_s, "s"
    )
    with tempfile.TemporaryDirectory() as cache:
        cold = measure.twin(tiny, "--local", environment={"TWIN_CACHE_DIR": cache})
    yield _at_most("The same, with the first compilation", 90, cold.total_s, "s")
    pairs = [(measure.bare_ray(), measure.twin(tiny).total_s) for _ in range(3)]
    bare_s, total_s = map(statistics.median, zip(*pairs, strict=True))
    detail = f"Ray's own is {bare_s:.1f} s"
    yield _at_most("The same on Ray, beyond Ray's own", 1.5, total_s - bare_s, "s", detail)


def memory(suite: Suite) -> Iterator[Figure]:
    step = {"op": "compute", "time": "1ms", "jitter": "2%"}, {"op": "all_to_all", "size": "256kB"}
    few, many = (measure.twin(_job(64, *step, steps=n), "--local") for n in (200, 2000))
    detail = f"{many.peak_bytes / 1e6:.0f} MB"
    yield _at_most(
        "Ten times the steps: peak memory", 1.05, many.peak_bytes / few.peak_bytes, "x", detail
    )


_SCRAPER = f"""
import contextlib, time, urllib.request

opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
for _ in range(600):
    time.sleep(1)  # as in grafana/prometheus.yml
    with contextlib.suppress(OSError):
        opener.open("http://127.0.0.1:{_METRICS_PORT}/metrics", timeout=5).read()
"""


def telemetry(suite: Suite) -> Iterator[Figure]:
    """A share of one run's processor time, since two runs differ by more than telemetry costs."""
    job, engine_s = load(_job(256, {"op": "all_reduce", "size": "4MB"}, steps=48)), []
    run_until = LocalGroup.run_until

    def timed(*arguments: Any) -> GroupStatus:
        began_s = time.thread_time()
        status = run_until(*arguments)
        engine_s.append(time.thread_time() - began_s)
        return status

    run = twin.run  # It is imported here, which is part of start-up.
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(LocalGroup, "run_until", timed),
        subprocess.Popen([sys.executable, "-c", _SCRAPER]) as scraper,
    ):
        try:
            began_s = time.process_time()
            run(job, folder, local=True, metrics_port=_METRICS_PORT)
            total_s = time.process_time() - began_s
        finally:
            scraper.terminate()
    work = "Telemetry, with the report and a scrape each second: processor time outside the rounds"
    yield _at_most(work, 3, 100 * (1 - sum(engine_s) / total_s), "%", f"of {total_s:.0f} s")


_MODELS = {
    "Llama 405B (TP 8, PP 16, 16 microbatches)": (
        {"model": "llama3-405b", "parallel": {"tp": 8, "pp": 16}, "sequence": 8192, "gpu": "h100"},
        16 / 128,
    ),
    "DeepSeek-V3 (PP 16, EP 64, 64 microbatches)": (
        {"model": "deepseek-v3", "parallel": {"pp": 16, "ep": 64}, "sequence": 4096, "gpu": "h800"},
        64 / 16,
    ),
}
"""Each model's workload, with its sequences a step for each GPU."""


def _training(name: str, gpus: int, duration: str) -> dict[str, Any]:
    job, batch = _MODELS[name]
    flaps = {"kind": "down", "target": "p*-t0-*/p*-t1-*", "per_minute": 12, "for": "3s"}
    return {
        "fidelity": "hybrid",
        "fabric": {"gpus": gpus, "gpus_per_node": 8, "gpus_per_t0": 256 * (1 + (gpus > 2**17))},
        "workload": job
        | {"global_batch": int(batch * gpus), "micro_batch": 1, "duration": duration},
        "faults": [flaps],
    }


def _hybrid_s(suite: Suite, run: Measurement) -> float:
    """The flow model is built while Ray starts, so what that adds to start-up counts too."""
    tiny = {"fabric": {"gpus": 16}, "workload": {"step": [{"op": "all_reduce", "size": "1MB"}]}}
    usual = suite.ray("tiny hybrid", {"fidelity": "hybrid", **tiny}).summary["wall_s"]["startup"]
    return run.run_s + max(0.0, float(run.summary["wall_s"]["startup"] - usual))


def hybrid(suite: Suite) -> Iterator[Figure]:
    for name, target in zip(_MODELS, (6, 4), strict=True):
        run = suite.ray(name, _training(name, 131_072, "2min"))
        simulated_s, wall_s = run.summary["simulated_s"], _hybrid_s(suite, run)
        pace = simulated_s / wall_s
        measured = f"{pace:.2f} x ({simulated_s:.0f} s in {wall_s:.0f} s)"
        work = f"Hybrid, {name}, 131,072 GPUs, against real time"
        yield Figure(work, f"at least {target} x", measured, pace >= target)
        yield _at_most("The same: memory of all processes", 8, run.peak_bytes / _GIB, "GiB")
    run = measure.twin(YAML(typ="safe").load(shipped()["t1-reboot-75k"]))
    yield _at_most("`t1-reboot-75k`, four minutes: the whole command", 120, run.total_s, "s")


def hybrid_scale(suite: Suite) -> Iterator[Figure]:
    name = next(iter(_MODELS))
    small, large = (measure.twin(_training(name, gpus, "30s")) for gpus in (131_072, 524_288))
    paces = [run.summary["simulated_s"] / _hybrid_s(suite, run) for run in (small, large)]
    detail = f"{_hybrid_s(suite, large):.0f} s and {large.peak_bytes / _GIB:.1f} GiB for 30 s"
    work = "Hybrid, Llama 405B on 524,288 GPUs and 1,024-port switches: cost against 131,072"
    yield _at_most(work, 5, paces[0] / paces[1], "x", detail)


def search(suite: Suite) -> Iterator[Figure]:
    took_s, scored = measure.search("next-cluster", 200)
    work = f"A search of {scored} designs for 16,384 GPUs, without the packet check"
    yield _at_most(work, 20, took_s / 60, "min")


def estimates(suite: Suite) -> Iterator[Figure]:
    """How far `twin check` is off, over the packet runs on Ray of the benchmarks before."""
    runs = [run for run in suite.on_ray.values() if run.summary["fidelity"] == "packet"]
    quantities: dict[str, Callable[[Measurement], float]] = {
        "packets": lambda run: run.estimate.data_packets / run.summary["packets"]["data"],
        "wall time": lambda run: run.estimate.wall_s / run.run_s,
        "memory": lambda run: run.estimate.memory_bytes / run.peak_bytes,
    }
    for quantity, ratio in quantities.items() if runs else ():
        ratios = [ratio(run) for run in runs]
        work = f"`twin check`'s estimate of {quantity} over the real one, in {len(ratios)} runs"
        measured = f"{min(ratios):.2f} to {max(ratios):.2f} x"
        yield Figure(work, "0.5 to 2 x", measured, min(ratios) >= 0.5 and max(ratios) <= 2)


CASES = {
    case.__name__: case
    for case in (
        htsim,
        actors,
        demo,
        transports,
        collectives,
        nccl,
        scale,
        sparse,
        idle,
        start_up,
        memory,
        telemetry,
        hybrid,
        hybrid_scale,
        search,
        estimates,
    )
}
