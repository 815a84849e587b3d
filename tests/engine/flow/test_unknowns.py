"""A hybrid run's tables have what a packet run's have, or an empty cell."""

import pytest

import twin
from tests import sim
from tests.telemetry.made_up import rows, update
from twin.engine.results import UNKNOWN_RANK
from twin.scenario import load
from twin.telemetry.folder.reader import read_run
from twin.telemetry.prometheus.metrics import Metrics
from twin.telemetry.stats import RunStats

FABRIC = {"planes": 2, "gpus_per_t0": 8, "t1_per_plane": 4}


def run_both(folder, *step, **settings):
    return [
        twin.run(sim.scenario(*step, fidelity=name, **settings), folder / name, local=True)
        for name in ("packet", "hybrid")
    ]


def ends_of(run):
    return {(row["link"], row["device"]): row for row in rows(run.folder / "links.csv")}


def test_a_straggler_s_step_has_its_last_rank(tmp_path):
    step = {"op": "compute", "time": "100us"}, {"op": "all_reduce", "size": "256kB"}
    slow = {"kind": "slow", "target": "gpu5", "factor": "50%"}
    runs = run_both(tmp_path, *step, steps=3, faults=[slow])
    packet, hybrid = ([row["last_rank"] for row in rows(r.folder / "steps.csv")] for r in runs)
    assert hybrid == packet


def test_ranks_that_share_a_clock_have_no_last_rank(tmp_path):
    model = {"model": "llama3-8b", "gpu": "h100", "parallel": {"tp": 8}, "global_batch": 2}
    workload = model | {"sequence": 1024, "steps": 2}
    settings = {"fabric": {"gpus": 16, "gpus_per_node": 8}, "workload": workload}
    run = twin.run(load(settings | {"fidelity": "hybrid"}), tmp_path / "run", local=True)
    assert [row["last_rank"] for row in rows(run.folder / "steps.csv")] == ["", ""]
    assert read_run(run.folder).steps[:, 3].tolist() == [UNKNOWN_RANK] * 2
    assert "Last to end the step" not in (run.folder / "report.html").read_text()


@pytest.mark.parametrize("transport", ["mrc", "roce"])
def test_links_have_their_bytes_or_nothing(tmp_path, transport):
    flows = sim.flows(*((n, n + 32, "2MB" if n else "1MB") for n in range(32)))
    faults = [
        {"kind": "loss", "target": target, "rate": "1%"} for target in ("nic0", "p0-t0-1/p0-t1-0")
    ]
    # Hybrid counts no resends on a link, of which go-back-N has many.
    keys = {"retransmission": "selective_repeat"} if transport == "roce" else {}
    settings = {"fabric": FABRIC, "transport": {"kind": transport} | keys, "faults": faults}
    packet, hybrid = map(ends_of, run_both(tmp_path, flows, gpus=64, steps=4, **settings))
    assert all(row["sent_bytes"] != "0" for row in hybrid.values())
    assert {row[key] for row in hybrid.values() for key in ("marked", "queue_bytes")} == {""}
    sent = (
        sum(int(row["sent_bytes"] or 0) for key, row in ends.items() if key[1] == "nic0")
        for ends in (hybrid, packet)
    )
    assert next(sent) == pytest.approx(next(sent), rel=0.1)


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "blackhole", "target": "p0-t1-1", "at": "20us"},
        {"kind": "loss", "target": "p0-t1-1", "rate": "5%"},
        {"kind": "loss", "target": "p0-t0-1/p0-t1-0", "rate": "10%"},
        {"kind": "loss", "target": "nic0/p1", "rate": "10%", "direction": "in"},
    ],
    ids=str,
)
def test_losses_are_at_the_ends_where_packets_die(tmp_path, fault):
    flows = sim.flows(*((n, (n + 8) % 16, "2MB") for n in range(16)))
    runs = run_both(tmp_path, flows, fabric=FABRIC, steps=2, faults=[fault])
    packet, hybrid = ({key: int(row["lost"]) for key, row in ends_of(r).items()} for r in runs)
    at_hybrid_s_ends = [packet.get(key, 0) for key, lost in hybrid.items() if lost]
    assert min(at_hybrid_s_ends) > 0
    # The rest were on their way along a link as it died.
    assert sum(at_hybrid_s_ends) > 0.7 * sum(packet.values())


def test_a_dead_port_is_not_given_its_nic_s_bytes(tmp_path):
    dead = {"kind": "down", "target": "nic0/p1"}
    settings = {"fabric": FABRIC, "faults": [dead], "fidelity": "hybrid"}
    run = twin.run(sim.scenario(sim.flows((0, 9, "4MB")), **settings), tmp_path / "run", local=True)
    sent = {key[0]: row["sent_bytes"] for key, row in ends_of(run).items() if key[1] == "nic0"}
    assert int(sent["nic0/p0"]) == pytest.approx(4e6, rel=0.05)
    assert not sent.get("nic0/p1")
    assert run.summary["evs"]["skip"] is None
    recorded = read_run(run.folder)
    metrics = Metrics("run", recorded.scenario, RunStats())
    metrics.publish(update(), recorded.samples[-1].port_stats)
    by_plane = {each.name for each in metrics.families() if each.name.startswith("twin_plane")}
    assert by_plane == {"twin_plane_lost_packets", "twin_plane_sent_bytes"}
