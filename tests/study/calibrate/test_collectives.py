"""The twin stands in for the cluster, so the right answers are known."""

from pathlib import Path

import pytest

import twin
from tests.study.calibrate.made_up import nccl_tests, simulated_us, written

SIZES = [2**power for power in (10, 12, 14, 22, 23, 24)]
LARGE = [2**24, 2**25]
CLUSTER = {
    "fidelity": "hybrid",
    "fabric": {"gpus": 8, "gpus_per_node": 2, "planes": 1, "nvlink_rate": "40GB/s"},
    "workload": {"steps": 2, "step": [{"op": "all_gather", "size": "1MB"}]},
}
HOSTS = ["a", "b", "c", "d"]


def measure(name, op, nodes, keys, sizes=SIZES):
    times_us = simulated_us(CLUSTER, op, sizes, {"workload.nodes": f"0-{nodes - 1}"} | keys)
    return written(name, nccl_tests(times_us, 2 * nodes, op, HOSTS[:nodes]))


def test_it_recovers_the_keys_of_the_cluster_and_no_others(calibrate):
    within = {"workload.launch_time": "15us", "workload.nvlink_efficiency": "70%"}
    across = within | {"workload.host_delay": "4us", "workload.nic_efficiency": "85%"}
    files = measure("one", "all_gather", 1, within), measure("two", "all_gather", 2, across)
    found = calibrate(written("s.yaml", CLUSTER), *files)
    assert found["fitted"].keys() == across.keys()
    job = twin.load("new.yaml").workload
    assert (job.launch_time_ps, job.host_delay_ps) == pytest.approx((15e6, 4e6), rel=0.05)
    assert (job.nvlink_efficiency, job.nic_efficiency) == pytest.approx((0.7, 0.85), rel=0.01)
    assert found["error"] < 0.01 < 0.1 < min(each["error_before"] for each in found["series"])
    # The fitted keys describe the cluster, so a job within one node may keep them.
    assert twin.load("new.yaml", {"workload.nodes": 0}).workload.host_delay_ps == job.host_delay_ps


def test_tests_at_several_scales_show_a_quicker_nic(calibrate):
    quick = {"fabric.nic_latency": "700ns"}
    exact = {"fidelity": "packet"}
    files = [measure(f"n{n}", "all_gather", n, quick | exact, SIZES[:3]) for n in (1, 2, 4)]
    found = calibrate(written("s.yaml", CLUSTER | exact), *files)
    assert found["fitted"].keys() == quick.keys()
    assert twin.load("new.yaml").fabric.nic_latency_ps == pytest.approx(700e3, rel=0.05)


def test_held_out_sizes_play_no_part_and_their_error_is_the_written_scenarios(calibrate):
    times_us = {2**n: 40 + 2**n / 62e3 + 30 * (n > 19) for n in range(10, 33, 2)}
    source = written("s.yaml", CLUSTER)
    found = calibrate(source, written("a", nccl_tests(times_us, 2, "all_gather")))
    held_out = [p["size"] for p in found["series"][0]["points"] if p["role"] == "held out"]
    ours_us = simulated_us("new.yaml", "all_gather", held_out, {"workload.nodes": 0})
    errors = [abs(ours_us[size] / times_us[size] - 1) for size in held_out]
    assert found["error"] == pytest.approx(sum(errors) / 4, abs=0.002)
    assert "workload.tuning" in found["fitted"]
    times_us |= {size: 2 * times_us[size] for size in held_out}
    again = calibrate(source, written("a", nccl_tests(times_us, 2, "all_gather")), out="b.yaml")
    assert again["fitted"] == found["fitted"]
    errors = [abs(ours_us[size] / times_us[size] - 1) for size in held_out]
    assert again["error"] == pytest.approx(sum(errors) / 4, abs=0.002)


def test_a_slow_host_is_named_and_bends_nothing(calibrate):
    slow = {"faults": [{"kind": "slow", "target": "nic6", "factor": "50%"}]}
    files = (
        measure("a", "all_gather", 2, {}, LARGE),
        measure("b", "all_gather", 4, slow, LARGE),
    )
    found = calibrate(written("s.yaml", CLUSTER), *files)
    (finding,) = found["findings"]
    assert "one slow host or NIC, among c, d" in finding["text"]
    assert found["fitted"] == {}
    assert found["error"] > 0.2


def test_pairs_of_hosts_show_which_is_slow(calibrate):
    times_us = simulated_us(CLUSTER, "all_gather", LARGE, {"workload.nodes": "0-1"})
    pairs = [f"{one}{other}" for one in HOSTS for other in HOSTS if one < other]
    for pair in pairs:
        own_us = {size: time_us * (1 + ("c" in pair)) for size, time_us in times_us.items()}
        written(pair, nccl_tests(own_us, 4, "all_gather", list(pair)))
    found = calibrate(written("s.yaml", CLUSTER), *pairs)
    assert "no fast run had c." in found["findings"][0]["text"]
    assert found["fitted"] == {}


def test_oversubscription_is_suggested_with_its_ratio(calibrate):
    rings = measure("rings", "all_gather", 4, {}, LARGE)
    times_us = simulated_us(CLUSTER, "all_to_all", LARGE, {})
    slow_us = {size: 4 * time_us for size, time_us in times_us.items()}
    exchange = written("exchange", nccl_tests(slow_us, 8, "all_to_all", HOSTS))
    found = calibrate(written("s.yaml", CLUSTER), rings, exchange)
    (finding,) = found["findings"]
    assert finding["suggests"] == "oversubscription"
    assert float(finding["text"].partition("about ")[2].partition(":")[0]) == pytest.approx(4, 0.1)
    assert found["fitted"] == {}


def test_nccls_log_sets_what_it_states(calibrate):
    lines = [
        "NCCL_PROTO set by environment to ^LL,LL128",
        "NCCL_ALGO set by environment to Ring",
        "Channel 00/0 : 1[1] -> 2[0] [send] via NET/IB/0",
        "2 coll channels, 0 nvls channels, 2 p2p channels, 2 p2p channels per peer",
        "ncclCommInitRank comm 0x55 rank 0 nranks 8 cudaDev 0 - Init COMPLETE",
    ]
    log = written("<b>.log", "".join(f"a:7:9 [0] NCCL INFO {line}\n" for line in lines))
    found = calibrate(written("s.yaml", CLUSTER), log)
    assert found["fitted"]["workload.protocol"]["value"] == "simple"
    assert found["fitted"]["workload.tuning"]["value"] == [
        {"ranks": 8, "nodes": 4, "algorithm": "ring", "channels": 2},
        {"algorithm": "ring"},
    ]
    assert (found["error"], found["findings"][0]["suggests"]) == (None, "no GPUDirect")
    assert "&lt;b&gt;.log: a sent without" in Path("new.html").read_text(encoding="utf-8")


def test_a_held_out_size_does_not_decide_which_runs_count(calibrate):
    times_us = simulated_us(CLUSTER, "all_gather", LARGE, {"workload.nodes": 0})
    slow_us = times_us | {LARGE[1]: 3 * times_us[LARGE[1]]}
    files = (
        written(n, nccl_tests(t, 2, "all_gather")) for n, t in (("a", times_us), ("b", slow_us))
    )
    found = calibrate(written("s.yaml", CLUSTER), *files)
    assert (found["fitted"], found["findings"]) == ({}, [])
    assert found["error"] == pytest.approx(0.5, abs=0.01)


def test_a_test_runs_on_the_hosts_that_it_names(calibrate):
    """Two hosts of different racks talk over the fabric, and the first two over NVLink."""
    racks = {"gpus": 8, "gpus_per_node": 4, "gpus_per_host": 2, "planes": 1}
    cluster = CLUSTER | {"fabric": racks, "names": {"srv{n}": "host{n}"}}
    times_us = simulated_us(cluster, "all_gather", LARGE, {"workload.nodes": "srv[1-2]"})
    test = written("a", nccl_tests(times_us, 4, "all_gather", ["SRV1.example", "srv2"]))
    found = calibrate(written("s.yaml", cluster), test)
    assert (found["fitted"], found["findings"]) == ({}, [])
    assert found["series"][0]["title"].endswith("2 nodes")
    assert found["error"] < 0.01


def test_large_sizes_say_nothing_of_small_calls(calibrate):
    times_us = {2**n: 900 + 2**n / 62e3 for n in range(24, 33)}
    source = written("s.yaml", CLUSTER)
    assert calibrate(source, written("a", nccl_tests(times_us, 2, "all_gather")))["error"] < 0.02
    before, after = (
        simulated_us(each, "all_gather", [1024], {"workload.nodes": 0})[1024]
        for each in (source, "new.yaml")
    )
    assert after == pytest.approx(before, rel=0.05)


def test_calibrating_again_keeps_what_no_test_gave(calibrate):
    own = {"op": "all_reduce", "channels": 2}
    source = written("s.yaml", CLUSTER | {"workload": CLUSTER["workload"] | {"tuning": [own]}})
    log = written("log", "a:7:9 [0] NCCL INFO NCCL_PROTO set by environment to Simple\n")
    times_us = {2**n: 900 + 2**n / 62e3 for n in range(24, 33)}
    calibrate(source, log, written("a", nccl_tests(times_us, 2, "all_gather")), out="first.yaml")
    assert len(twin.load("first.yaml").workload.tuning) > 1
    test = measure("b", "all_gather", 1, {"workload.protocol": "simple"}, LARGE)
    assert calibrate("first.yaml", test)["fitted"]["workload.tuning"]["value"] == [own]
    assert twin.load("new.yaml").workload.protocol == "simple"


def test_a_missing_cable_is_not_charged_to_a_key_as_well(calibrate):
    """One of a host's eight planes has no cable, which leaves it seven eighths of its rate."""
    cables = [f"srv{h},eth{p},pl{p}-leaf1,swp{h}" for h in range(1, 5) for p in range(8)]
    written("cables.csv", "\n".join(["device_a,port_a,device_b,port_b", *cables[1:]]))
    fabric = {"file": "cables.csv", "planes": 8, "link_rate": "100Gb/s"}
    source = written("s.yaml", CLUSTER | {"fabric": fabric})
    times_us = simulated_us(source, "all_gather", [2**26, 2**27], {})
    hosts = [f"srv{h}" for h in range(1, 5)]
    found = calibrate(source, written("a", nccl_tests(times_us, 4, "all_gather", hosts)))
    assert (found["fitted"], found["findings"]) == ({}, [])
    assert found["error"] < 0.01
