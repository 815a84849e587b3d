"""`twin run --ray` on three nodes that share no disk, beside a fourth that has no CPUs.

The cluster starts once. Losing its head comes last, since it may not recover from that.
"""

import json
import os
import re
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.actors.processes import eventually
from tests.cluster.hosts import require_namespaces
from tests.cluster.nodes import (
    CPUS_PER_NODE,
    PATIENCE_S,
    Run,
    actors_on,
    some_hosts,
    start_ray,
    succeed,
    wait_for_free_cpus,
)
from tests.telemetry.made_up import summary_in

ONCE_LOST = set()
STUDY = """
import json, subprocess, sys
from functools import partial
from actors.tasks import PoolTask, open_pool
script = "touch /run/began; until [ -e /run/go ]; do sleep 0.1; done; hostname"
work = partial(subprocess.check_output, script, shell=True, text=True)
with open_pool(3, 0, local=False, ray_address=sys.argv[1]) as pool:
    print(json.dumps(dict(pool.perform(PoolTask(name, work) for name in "abc"))))
"""
SCRAPER = """
import os, re, time, urllib.request
while not os.path.exists("recovered/summary.json"):
    try:
        text = urllib.request.urlopen("http://127.0.0.1:19000/metrics").read().decode()
    except OSError:
        text = ""
    print(*re.findall(r"^twin_step_duration_seconds_count\\S* (\\S+)", text, re.M))
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    require_namespaces()
    with some_hosts(tmp_path_factory.mktemp("cluster"), 4) as hosts:
        yield hosts


@pytest.fixture(scope="module")
def hosts(machines):
    return machines[:3]


@pytest.fixture(scope="module")
def address(machines):
    return start_ray(machines, [CPUS_PER_NODE] * 3 + [0])


@pytest.fixture(scope="module")
def local_digest(hosts):
    summary = Run(hosts[0], "local", "--local").summary()
    assert summary["faults"] == {"down": 1, "loss": 1}
    assert summary["packets"]["retransmitted"] > 0
    return summary["digest"]


@pytest.fixture(autouse=True)
def idle_cluster(hosts, address):
    """Whatever became of the last run, it has given its CPUs back.

    Ray gives up on a node that was unplugged for long, as it is on a busy machine.
    """
    wait_for_free_cpus(hosts[0], address, (len(hosts) - len(ONCE_LOST)) * CPUS_PER_NODE)


@contextmanager
def endless_run(host, name, address):
    run = Run(host, name, "--ray", address, "--mixed-actors", 3, "--set", "workload.steps=10000000")
    try:
        run.wait_for_a_step()
        yield run
    finally:
        if run.process.poll() is None:
            os.killpg(run.process.pid, signal.SIGKILL)


def no_actor_is_left(hosts):
    return eventually(lambda: not any(map(actors_on, hosts)), 60)


def listening_addresses(host, pid):
    lines = host.run("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes")
    return re.findall(rf"(\S+):\d+ +\S+ +users:.*pid={pid},", lines)


def test_results_equal_a_local_runs_and_land_on_the_drivers_disk(hosts, local_digest):
    assert Run(hosts[1], "alone", "--ray", "auto").summary()["digest"] == local_digest
    assert [any(host.folder.rglob("alone/steps.csv")) for host in hosts] == [False, True, False]
    assert no_actor_is_left(hosts)


def test_two_runs_share_the_nodes_that_have_cpus(machines, hosts, address, local_digest):
    with endless_run(hosts[0], "first", address) as first:
        for host in hosts:
            (actor,) = actors_on(host)
            # One for its peers and one for the driver. The third is Ray's own.
            addresses = listening_addresses(host, actor)
            assert (addresses.count(host.address), len(addresses)) == (2, 3)

        # More actors than there are free CPUs, and more switch actors than planes.
        counts = ("--nic-actors", 2, "--switch-actors", 3)
        second = Run(machines[3], "second", "--ray", f"{hosts[0].name}:6379", *counts)
        assert eventually(lambda: sum(len(actors_on(host)) for host in hosts) == 8, PATIENCE_S)
        assert all(len(actors_on(host)) > 1 for host in hosts)
        assert not actors_on(machines[3])
        assert second.summary()["digest"] == local_digest
        assert "Waiting" not in second.output
        first.wait_for_a_step()
    assert no_actor_is_left(hosts)


def test_a_node_with_another_version_is_refused(hosts, address):
    novelty = hosts[2].folder / "twin" / "novelty.py"
    novelty.touch()
    try:
        code, errors = Run(hosts[0], "refused", "--ray", address, "--mixed-actors", 3).failure()
    finally:
        novelty.unlink()
    assert code == 2
    assert errors.startswith(f"twin: the Ray node at {hosts[2].address} has another version of")
    assert errors.endswith("Install the same version on every node.\n")


def test_a_run_that_no_node_has_room_for_says_so_and_gives_up(hosts, address):
    huge = ("--set", "fabric={gpus: 131072}", "--set", "faults=[]", "--ray-wait", "1s")
    all_to_all = ("--set", "workload.step=[{op: all_to_all, size: 1GB, group_size: 4096}]")
    run = Run(hosts[0], "huge", "--ray", address, "--mixed-actors", 2, *huge, *all_to_all)
    code, errors = run.failure()
    assert code == 2
    assert re.search(
        r"Waiting up to \d s for the Ray cluster to give 2 CPUs and \S+ GB", run.output
    )
    assert errors.startswith("twin: the Ray cluster had no room within 1 s for 2 CPUs and")
    assert "The twin failed" not in run.output and not (run.out / "report.html").exists()


def test_a_run_and_a_study_outlive_a_worker(hosts, address):
    driver, lost = hosts[1], hosts[2]
    flags = ("--set", "workload.steps=30", "--pace", 0.0003, "--checkpoint-every", "4s")
    flags += ("--metrics-port", 19000, "--linger", "0s", "--pcap", "nic0")
    run = Run(driver, "recovered", "--ray", address, "--mixed-actors", 3, *flags)
    assert eventually(lambda: all(map(actors_on, hosts)), PATIENCE_S)
    study = driver.python("-c", STUDY, address)
    scraper = driver.python("-c", SCRAPER)
    assert eventually(lambda: all((host.folder / "began").exists() for host in hosts), PATIENCE_S)
    assert eventually((run.out / "checkpoint.bin").exists, PATIENCE_S)
    succeed(driver.python("-m", "twin", "inject", "recovered", "loss", "p0-t1-2", "--set=rate=20%"))
    run.wait_for_a_step()
    run.wait_for_a_step()
    ONCE_LOST.add(lost.name)
    with lost.unplugged():
        for host in hosts[:2]:
            (host.folder / "go").touch()
        summary = run.summary()
        done = json.loads(succeed(study))  # Ray's own news of the node is not among it.
        assert no_actor_is_left(hosts)
    assert sorted(done) == ["a", "b", "c"]
    assert set(done.values()) == {"node1\n", "node2\n"}

    assert f"the Ray node at {lost.address} was lost. Going on from the checkpoint" in run.output
    assert any("lost a Ray node 1 time" in warning for warning in summary["warnings"])
    assert summary["faults"] == {"down": 1, "loss": 2}
    unbroken = Run(driver, "unbroken", "--local", "--pcap", "nic0", source="recovered")
    assert unbroken.summary()["digest"] == summary["digest"]
    for name in ("steps.csv", "flows.csv", "events.jsonl", "faults.csv", "capture.pcap"):
        assert (run.out / name).read_bytes() == (unbroken.out / name).read_bytes(), name
    counts = [float(count) for count in succeed(scraper).split()]
    assert counts == sorted(counts)
    assert 25 < counts[-1] <= 30


def test_a_lost_head_ends_the_run(hosts, address):
    with ExitStack() as stack:
        with endless_run(hosts[1], "headless", address) as run:
            finished = run.steps()
            stack.enter_context(hosts[0].unplugged())
            start_s = time.monotonic()
            code, errors = run.failure()
            assert time.monotonic() - start_s < 15
        assert no_actor_is_left(hosts)
    assert code == 3
    assert re.fullmatch(
        rf"twin: mixed actor \d stopped answering .*\({hosts[0].address}\).*\n", errors
    )
    summary = summary_in(run.out)
    assert (summary["status"], summary["steps"]["count"]) == ("error", len(run.steps()))
    assert run.steps()[: len(finished)] == finished
