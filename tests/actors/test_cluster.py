"""Joining a Ray that is already running: here, one on loopback that stands in for a cluster."""

import platform
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import pytest

from actors import NEVER, ClusterError, free_cpus, joined_ray, open_group
from actors.cluster import settings_for
from actors.confinement import _reload_settings
from actors.connection import ray_is_running
from actors.embedded import started_head
from tests.actors import toy
from tests.actors.processes import Driver, alive, eventually

PAIR = toy.specs(["nic", "switch"])


@pytest.fixture(scope="module")
def cluster():
    with started_head(2) as head:
        yield head.wait_for_address(), head.settings


@pytest.fixture
def address(cluster, monkeypatch):
    """This process meets many Rays, and has imported Ray before, as a user's would not."""
    from ray._private import ray_constants

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    _reload_settings()
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster[1]["RAY_AUTH_TOKEN"])
    yield cluster[0]
    _reload_settings()


def refusal(address):
    with (
        pytest.raises(ClusterError) as caught,
        open_group(PAIR, 100, local=False, ray_address=address),
    ):
        pass
    assert not ray_is_running()
    return str(caught.value)


def test_two_runs_share_a_cluster_and_a_killed_driver_frees_its_part(address, tmp_path):
    script = """
with open_group(toy.specs(["nic", "switch"]), 100, local=False, ray_address="auto") as group:
    group.call(toy.Toy.plan, 1, "stall")
    print(*group.call(toy.Toy.pid))
    group.run_until(NEVER, 10**6)
"""
    with Driver(tmp_path, script, environment={"RAY_ADDRESS": address}) as other:
        pids = other.line().split()
        with open_group(PAIR, 100, local=False, ray_address=address) as group:
            import ray

            assert ray.available_resources().get("CPU", 0) == 0
            group.run_until(NEVER, 20)
            other.process.kill()
            assert eventually(lambda: not any(map(alive, pids)))
            assert eventually(lambda: ray.available_resources().get("CPU") == 2)
            group.run_until(NEVER, 10**6)
            assert toy.totals(group) == toy.reference(40, 30)
            pids = group.call(toy.Toy.pid)
    assert not ray_is_running()
    assert eventually(lambda: not any(map(alive, pids)))


def test_the_connection_of_the_caller_is_used_and_left_open(address):
    by_name = address.replace("127.0.0.1", "localhost")
    with joined_ray(by_name):
        import ray

        job = ray.get_runtime_context().get_job_id()
        assert eventually(lambda: free_cpus() == 2)
        with open_group(PAIR, 100, local=False) as group:
            assert group.run_until(NEVER, 10**6).unfinished == 0
            assert eventually(lambda: free_cpus() == 0)
        assert eventually(lambda: free_cpus() == 2)
        with open_group(PAIR[:1], 100, local=False, ray_address=by_name):
            pass
        with (
            pytest.raises(ClusterError, match=f"driver of the Ray at {address}"),
            open_group(PAIR, 100, local=False, ray_address="127.0.0.1:1"),
        ):
            pass
        assert ray_is_running()
        assert ray.get_runtime_context().get_job_id() == job
    with pytest.raises(ClusterError, match="not joined"):
        free_cpus()


def test_a_wrong_token_is_refused(address, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    assert "token" in refusal(address)


def test_another_python_than_the_clusters_says_what_to_install(address, monkeypatch):
    monkeypatch.setattr(
        "ray._private.utils.compute_version_info", lambda: (version("ray"), "3.9.9")
    )
    wanted = f"install Python {platform.python_version()}, and in it the twin and 'ray=="
    assert wanted in refusal(address)


def test_a_signal_while_ray_connects_is_delivered_afterwards(address, tmp_path):
    script = f"""
import signal, ray
signal.signal(signal.SIGTERM, signal.default_int_handler)
connect = ray._private.worker.connect
def struck(*arguments, **options):
    os.kill(os.getpid(), signal.SIGTERM)
    connect(*arguments, **options)
    print("connected")
ray._private.worker.connect = struck
try:
    with joined_ray("{address}"):
        pass
except KeyboardInterrupt:
    sys.exit(130)
"""
    with Driver(tmp_path, script, environment=settings_for(address)) as driver:
        assert driver.finish() == (130, "connected\n", "")


def test_a_closed_port_is_refused():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        wrong = f"127.0.0.1:{port.getsockname()[1]}"
        assert f"no Ray cluster answers at {wrong}" in refusal(wrong)


def test_a_web_server_is_not_taken_for_a_ray():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert "is not a Ray head" in refusal(f"127.0.0.1:{server.server_port}")


def test_a_port_that_stays_silent_is_given_up_on(monkeypatch):
    monkeypatch.setattr("actors.cluster._PROBE_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as port:
        assert "timed out" in refusal(f"127.0.0.1:{port.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "head", ":6379", "head:port", "head:99999", "ray://h:1"])
def test_a_malformed_address_is_refused(address):
    assert "HOST:PORT" in refusal(address)
