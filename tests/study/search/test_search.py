import csv
from pathlib import Path

import numpy as np
import pytest
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

import twin
from benchmarks.wiring import FORMATS, fat_tree
from tests.study.sweep.test_sweep import spy
from twin.scenario.fabric.prices import load_prices
from twin.study.compare.variants import Original
from twin.study.search import Limits, read_space
from twin.study.search.checking import scaled_down
from twin.study.search.designs import DesignFilter
from twin.study.search.evolution import evolve
from twin.study.search.scores import front_of
from twin.study.search.space import Design, Space

SPACE = Space(
    [{"kind": ["a"], "x": range(8), "y": range(8)}, {"kind": ["b"], "x": range(8)}],
    [{"u": range(4), "v": range(4)}],
)


def objectives(design):
    x, y, (u, v) = design.fabric["x"], design.fabric.get("y", 1), design.transport.values()
    return (x + abs(y - 5), 8 - x + abs(u - 2), 1 + abs(v - 1))


def explored(budget, seed, is_valid=lambda design: True):
    designs = []

    def score(generation):
        designs.extend(generation)
        return [objectives(design) for design in generation]

    evolve(SPACE, budget, seed, lambda design: design if is_valid(design) else None, score)
    return designs


def front(designs):
    points = [objectives(design) for design in designs]
    return {points[place] for place in front_of(points)}


@pytest.mark.parametrize("seed", range(3))
def test_a_quarter_of_a_space_is_enough_for_its_true_front(seed):
    points = np.array([objectives(SPACE.design(genes)) for genes in SPACE.everything()])
    true = points[NonDominatedSorting().do(points, only_non_dominated_front=True)]
    designs = explored(SPACE.size // 4, seed)
    assert len(set(map(str, designs))) == len(designs) == 288
    assert front(designs) == set(map(tuple, true.tolist()))


def test_invalid_designs_cost_nothing_and_a_small_space_is_exhausted():
    designs = explored(500, 1, lambda design: design.fabric == {"kind": "b", "x": 3})
    assert len(set(map(str, designs))) == len(designs) == 16


@pytest.mark.parametrize("seed", range(3))
def test_a_family_with_few_valid_designs_is_tried_at_once(seed):
    def is_valid(design):
        return design.fabric["kind"] == "a" or design.fabric["x"] == 3

    assert {design.fabric["kind"] for design in explored(2, seed, is_valid)} == {"a", "b"}


def test_it_checks_its_front_writes_scenarios_and_resumes(twin_command, small, monkeypatch):
    Path("space.yaml").write_text(
        "fabrics: [{planes: [2, 3, 16], t1_per_plane: [2, 4]}]\n"
        "transports: [{evs: 16, fabric.queue: 2x}]\n"
    )
    made = spy(monkeypatch)
    words = ("search", small, "--space", "space.yaml", "--local", "--out", "out")
    result = twin_command(*words)
    assert result.exit_code == 0 and "4 designs were refused" in result.stdout
    rows = list(csv.DictReader(Path("out/front.csv").read_text().splitlines()))
    assert len(made) == 2 + 2 * len(rows)
    for row in rows:
        assert float(row["healthy_step_s"]) < float(row["faulted_p99_s"])
        packet_s = float(row["check_packet_healthy_step_s"])
        assert float(row["healthy_step_s"]) == pytest.approx(packet_s, rel=0.15)
    point = twin.load(f"out/front/{rows[0]['point']}")
    assert point.fabric.queue_bytes == 2 * point.plane_bdp_bytes
    assert twin.run(point, local=True).summary["steps"]["p99_s"] == float(rows[0]["faulted_p99_s"])
    made.clear()
    assert twin_command(*words).stdout == result.stdout and made == []


def test_limits_and_scaling_down():
    original, prices = Original("next-cluster", {}), load_prices()
    design = Design({"kind": "multiplane", "planes": 4, "oversubscription": 2}, {"evs": 32})
    candidate = DesignFilter(original, Limits(), prices).admit(design)
    for limits in (Limits(switch_ports=64), Limits(nic_ports=2), Limits(budget=1e6)):
        assert DesignFilter(original, limits, prices).admit(design) is None
    small = scaled_down(original, design, candidate.scenario)
    fabric = small.fabric
    assert (small.fidelity, small.transport.evs, len(small.faults)) == ("packet", 32, 3)
    assert (fabric.gpus, fabric.planes, fabric.topology.oversubscription) == (256, 4, 2)
    assert small.workload.placement == "random"


@pytest.mark.parametrize(
    ("ports", "shape", "t1s"),
    [
        (None, {"gpus_per_t0": 256}, 16_384 // 1024),
        (512, {"gpus_per_t0": 256}, 16_384 // 512),
        (None, {"gpus_per_t0": 768, "oversubscription": 3}, 8),  # 6 or 7 do not divide 256 ports
    ],
)
def test_a_switch_that_is_paid_for_whole_is_filled(ports, shape, t1s):
    checker = DesignFilter(Original("next-cluster", {}), Limits(switch_ports=ports), load_prices())
    design = Design({"kind": "multiplane", "planes": 8} | shape, {})
    assert checker.admit(design).scenario.fabric.t1_per_plane == t1s


def test_the_shipped_space_loads():
    assert read_space().size > 10_000


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("fabric: []", [], "did you mean fabrics"),
        ("fabrics: [{plane: [1, 2]}]", [], "space.yaml:1: fabrics.0.plane: unknown key"),
        ("fabrics: [{gpus: [8, 16]}]", [], "cannot vary"),
        ("fabrics: [{planes: [2, four]}]", [], "space.yaml:1: fabrics.0.planes"),
        ("transports: [{kind: [mrc, rocee]}]", [], "did you mean roce"),
        ("transports: [{fabric.queue: [2x, 100]}]", [], "transports.0.fabric.queue"),
        ("transports: [{congestion_control: 2x}]", [], "transports.0.congestion_control"),
        ("fabrics: [{planes: []}]", [], "at least one"),
        ("fabrics: [{planes: [1, 2]}]", ["--budget", "10"], "costs more than $10"),
        ("fabrics: []", ["--budget", "lots"], "--budget"),
        ("fabrics: []", ["--designs", "0"], "--designs"),
    ],
)
def test_bad_input(twin_command, small, text, words, message):
    Path("space.yaml").write_text(text)
    result = twin_command("search", small, "--space", "space.yaml", "--local", *words)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(("keys", "ranks", "faults"), [({}, 14, 2), ({"kind": "clos3"}, 16, 1)])
def test_scaling_down_a_wired_fabric_with_a_script(tmp_path, keys, ranks, faults):
    (tmp_path / "wiring").write_text("".join(FORMATS["netbox"](fat_tree(16, 4, 2)[1:])))
    (tmp_path / "s.yaml").write_text(
        "fabric: {file: wiring, gpus_per_host: 2}\n"
        "workload: {step: [{op: all_reduce, size: 1MB}]}\n"
        "faults: [{kind: down, target: leaf2/spine1, at: 1ms}]"
    )
    original, design = Original(str(tmp_path / "s.yaml"), {}), Design(keys, {})
    small = scaled_down(original, design, original.variant(keys, {}).scenario)
    assert (len(small.workload.gpus(small.fabric)), len(small.faults)) == (ranks, faults)
