import sys
from collections import deque
from dataclasses import dataclass, is_dataclass
from functools import partial
from pathlib import Path
from random import Random

import msgpack
import numpy as np
import pytest

from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.engine.snapshots import SnapshotError, restore, save
from twin.fabric.outbox import Outbox
from twin.jit import State
from twin.runs.capture import watch_for
from twin.runs.options import CaptureOptions, Options
from twin.runs.sinks import Sinks
from twin.scenario import load
from twin.scenario.faults import FaultContext
from twin.telemetry.folder.writer import RunFolder
from twin.telemetry.stats import RunStats
from twin.topology.interface import Topology
from workloads import Program

RING = {"op": "all_reduce", "size": "256KB"}
STORM = [
    {"kind": "blackhole", "target": "nic3/p0", "at": "30us", "for": "40us"},
    {"kind": "loss", "target": "nic*/p0", "rate": "2%", "per_minute": 10**6, "for": "20us"},
    {"kind": "down", "target": "p0-t1-*", "at": "60us", "for": "30us", "stagger": "50us"},
    {"kind": "slow", "target": "gpu2", "factor": "50%", "at": "10us", "for": "100us"},
]
BASE = {
    "fabric": {"gpus": 8, "gpus_per_t0": 4},
    "workload": {"steps": 5, "step": [{"op": "compute", "time": "5us"}, RING]},
    "faults": STORM,
}
CLOS = {"fabric": {"kind": "clos3", "gpus": 16, "radix": 4}}
GRAPH_STORM = [*STORM, {"kind": "slow", "target": "p0-t2-*", "factor": "50%", "at": "5us"}]
SHRUNK_ROUTES = [{"kind": "down", "target": "p0-t2-*"}]
RESTARTS = {
    "workload.timeout": "300us",
    "workload.restart_takes": "1ms",
    "workload.checkpoint_every": "1ms",
    "faults": [{"kind": "down", "target": "nic3", "at": "70us"}],
}
SAMPLED = {"around_faults": "100us", "workload.steps": 200, "faults": [STORM[0] | {"at": "3ms"}]}
JOBS = {"workload.nodes": "0-3", "other_jobs.next": {"nodes": "4-7", "step": [RING]}}
NEIGHBOURS = {"workload.nodes": "2-5", "other_jobs.next": {"nodes": "0-1,6-7", "step": [RING]}}
HYBRID = {"fidelity": "hybrid"}
RUNS = {
    "mrc": {"payload": True, "clustermapper.period": "50us"},
    "uet": {"transport.kind": "uet"},
    "roce": {"transport.kind": "roce"},
    "infiniband": {"transport.kind": "infiniband", "transport.ib_timeout": 5},
    "ecmp on a clos": CLOS | {"transport.routing": "ecmp", "faults": GRAPH_STORM},
    "fewer routes": CLOS
    | {"transport.routing": "ecmp", "faults": SHRUNK_ROUTES, "workload.nodes": "0-3"},
    "nvlink": {"fabric.gpus_per_node": 2},
    "pxn": {"fabric.gpus_per_node": 2, "payload": True, "workload.step.1.op": "all_to_all"},
    "ideal": {"workload.library": "ideal"},
    "restarts": RESTARTS,
    "sampled": SAMPLED,
    "two jobs": JOBS,
    "hybrid": HYBRID | JOBS | {"faults": STORM[:1]},
    "hybrid with fewer links": HYBRID | CLOS | {"faults": [{"kind": "down", "target": "p0-t1-0"}]},
    "hybrid restarts": HYBRID | RESTARTS,
    "hybrid neighbours": HYBRID | RESTARTS | NEIGHBOURS,
    "hybrid on a clos": HYBRID | CLOS | {"faults": GRAPH_STORM[-1:]},
}
ADDRESSES = {"address", "source_address", "buffer"}
"""Of payload, which the run itself checks."""


def assert_same(live, restored, place, partners):
    """Every attribute that Python knows of, whatever the snapshot chose to look at."""
    assert type(live) is type(restored), place
    if isinstance(live, str | int | float | bytes | range | np.generic | Path) or live is None:
        assert live == restored or live != live, place
        return
    if live is restored or callable(live) or isinstance(live, Topology | FaultContext | Program):
        return
    if id(live) in partners:  # What was shared is shared again, unless nothing ever changes it.
        is_constant = isinstance(live, tuple) or is_dataclass(live) or place.endswith("_nodes")
        assert partners[id(live)][1] is restored or is_constant, place
        return
    partners[id(live)] = live, restored
    if isinstance(live, np.ndarray):
        assert (live.dtype, live.shape) == (restored.dtype, restored.shape), place
        for name in set(live.dtype.names or [...]) - ADDRESSES:
            np.testing.assert_array_equal(live[name], restored[name], place)
    elif isinstance(live, set | frozenset | np.dtype) or hasattr(live, "model_copy"):
        assert live == restored, place
    elif isinstance(live, Random):
        assert live.getstate() == restored.getstate(), place
    elif isinstance(live, dict):
        assert list(live) == list(restored), place
        for key in live:
            assert_same(live[key], restored[key], f"{place}[{key}]", partners)
    elif isinstance(live, list | tuple | deque):
        for index, pair in enumerate(zip(live, restored, strict=True)):
            assert_same(*pair, f"{place}[{index}]", partners)
    elif isinstance(live, State):
        assert vars(live).keys() == vars(restored).keys(), place
        assert_same(live.values(), restored.values(), place, partners)
    else:
        caches = {
            "_BatchCutter": {"_viewed", "_packets", "_payloads"},
            "PooledCapacity": {"_reachability"},
        }.get(type(live).__name__, set())
        for name in (
            vars(live).keys() if hasattr(live, "__dict__") else {*live.__slots__}
        ) - caches:
            if name not in ("group", "packet_group", "running"):  # The actors, and their close-up.
                pair = getattr(live, name), getattr(restored, name)
                assert_same(*pair, f"{place}.{name}", partners)


def insides(simulation):
    return simulation._driver, getattr(simulation.shards, "_shards", simulation.shards)


def digest(stats, simulation):
    outcome = simulation.outcome
    return stats.digest.close(stats.totals, stats.now_ps, outcome.status, outcome.qp_failures)


def assert_survives_snapshots(scenario, folder, layout=None, every=4):
    """A run that is restored again and again has all of its state, and the unbroken one's end."""
    layout = layout or Layout(local=True)
    is_captured = scenario.payload and scenario.transport.is_source_routed
    options = Options(capture=CaptureOptions(("nic1",) * is_captured))
    start = partial(Simulation, scenario, layout, watch_for(options.capture, scenario))
    whole = RunStats()
    with start() as unbroken:
        for update in unbroken.updates():
            whole.add(update)
    new_records = partial(Sinks, scenario, options, RunFolder(scenario, folder, True))
    records, snapshot, before, restores = new_records(), None, None, 0
    while True:
        with start(snapshot=snapshot) as simulation:
            if before:
                assert_same(before, insides(simulation), "run", {})
            simulation.hold_at(records.stats.now_ps + whole.now_ps // every + 1)
            for update in simulation.updates():
                records.add(update, simulation.port_stats())
                if update.now_ps >= simulation._driver.hold_ps and not update.is_last:
                    break
            else:
                assert digest(records.stats, simulation) == digest(whole, unbroken)
                return restores
            snapshot, before, restores = simulation.snapshot(), insides(simulation), restores + 1
        kept, records = records, restore(save(records), new_records())
        assert_same(kept, records, "records", {})


@pytest.mark.parametrize("name", RUNS)
def test_no_state_is_left_out(tmp_path, name):
    layout = Layout(True, 2, 1) if name == "mrc" else None
    scenario = load(BASE, set=RUNS[name])
    assert (
        assert_survives_snapshots(scenario, tmp_path, layout, 100 if name == "sampled" else 4) >= 2
    )


def test_values_come_back_as_they_were():
    shared = [1]
    values = [
        -(2**90),
        2**64,
        "\udc80",
        float("inf"),
        np.float32(1.5),
        deque([1], 3),
        {(1, 2): {3}},
    ]
    values += [np.arange(6.0).reshape(2, 3).T, np.zeros((0, 4)), np.array(7), shared, shared]
    restored = restore(save(values), None)
    assert_same(values, restored, "values", {})
    assert (restored[5].maxlen, restored[7].flags.f_contiguous) == (3, True)


def test_what_is_not_data_is_not_dropped_in_silence():
    @dataclass
    class Foreign:
        pass

    for value in (Foreign(), iter([]), RunStats().add):
        with pytest.raises(TypeError, match="cannot hold"):
            save([value])


def packed(tree):
    content = msgpack.packb(tree)
    return len(content).to_bytes(8) + content + bytes(64)


@pytest.mark.parametrize(
    "tree",
    [
        ["object", "this.Zen", {}],
        ["object", "twin.engine.simulation.Simulation", {}],
        ["object", "twin.telemetry.folder.writer.RunFolder", {"path": "elsewhere"}],
        ["object", "twin.engine.results.Totals", {"__class__": 1}],
        ["fixed", "builtins.function"],
        ["mapping", "defaultdict", "print", [], []],
        ["sequence", "eval", ["1"], None],
        ["array", "|O", [1], False],
        ["array", "<i8", [10**12], False],
        ["shared", 7],
    ],
)
def test_a_snapshot_holds_only_data_and_known_records(tree):
    with pytest.raises(SnapshotError):
        restore(packed(tree), None)
    assert "this" not in sys.modules


def test_tables_must_be_those_that_the_scenario_builds():
    full = Outbox()
    full.reserve(100)
    assert len(restore(save(full), Outbox()).packets) >= 100
    with pytest.raises(SnapshotError, match=r"Outbox.packets: has the shape \(0,\)"):
        restore(save(Outbox()), full)
    for before, after in ((b"<i8", b"<f8"), (b"row_bytes", b"row_bites")):
        with pytest.raises(SnapshotError, match="Outbox"):
            restore(save(full).replace(before, after), Outbox())
