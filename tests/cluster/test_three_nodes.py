"""`twin run --ray` on three nodes that share no disk.

The cluster starts once. Losing its head comes last, since it may not recover from that.
"""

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
    start_ray,
    three_hosts,
    wait_for_free_cpus,
)
from tests.telemetry.made_up import summary_in

ONCE_LOST = set()


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    require_namespaces()
    with three_hosts(tmp_path_factory.mktemp("cluster")) as hosts:
        yield hosts


@pytest.fixture(scope="module")
def address(hosts):
    return start_ray(hosts)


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


def test_two_runs_share_the_nodes(hosts, address, local_digest):
    with endless_run(hosts[0], "first", address) as first:
        for host in hosts:
            (actor,) = actors_on(host)
            # One for its peers and one for the driver. The third is Ray's own.
            addresses = listening_addresses(host, actor)
            assert (addresses.count(host.address), len(addresses)) == (2, 3)

        # More actors than there are free CPUs, and more switch actors than planes.
        counts = ("--nic-actors", 2, "--switch-actors", 3)
        second = Run(hosts[2], "second", "--ray", f"{hosts[0].name}:6379", *counts)
        assert eventually(lambda: all(len(actors_on(host)) > 1 for host in hosts), PATIENCE_S)
        assert second.summary()["digest"] == local_digest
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


def lose(hosts, address, lost, stack):
    """Unplug a node in the middle of a run, until `stack` closes."""
    with endless_run(hosts[1], f"without-{lost.name}", address) as run:
        finished = run.steps()
        ONCE_LOST.add(lost.name)
        stack.enter_context(lost.unplugged())
        start_s = time.monotonic()
        code, errors = run.failure()
        assert time.monotonic() - start_s < 15
    assert code == 3
    assert re.fullmatch(rf"twin: mixed actor \d stopped answering .*\({lost.address}\).*\n", errors)
    summary = summary_in(run.out)
    assert (summary["status"], summary["steps"]["count"]) == ("error", len(run.steps()))
    assert run.steps()[: len(finished)] == finished


def test_a_lost_worker_ends_the_run_and_the_next_does_without_it(hosts, address, local_digest):
    with ExitStack() as stack:
        lose(hosts, address, hosts[2], stack)
        again = Run(hosts[0], "again", "--ray", address, "--mixed-actors", 3)
        assert again.summary()["digest"] == local_digest
        assert no_actor_is_left(hosts)


def test_a_lost_head_ends_the_run(hosts, address):
    with ExitStack() as stack:
        lose(hosts, address, hosts[0], stack)
        assert no_actor_is_left(hosts)
