"""The embedded Ray as a user meets it: in a fresh process, seen from outside."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from actors import ActorError, early_start, embedded_ray
from tests.actors.processes import Driver, alive, descendants, eventually

RUN = """
with open_group(toy.specs(["nic", "switch"]), 100, local=False) as group:
    group.run_until(NEVER, 10**6)
    assert toy.totals(group) == toy.reference(40, 30)
    home = os.environ["HOME"]
    assert group.call(toy.Toy.evaluate, lambda _: os.environ["HOME"]) == [home, home]
"""

STALL = """
try:
    with open_group(toy.specs(["nic", "switch"]), 100, local=False) as group:
        import ray
        group.call(toy.Toy.plan, 1, "stall")
        print(ray._private.worker.global_worker.node.temp_dir)
        group.run_until(NEVER, 10**6)
except KeyboardInterrupt:
    sys.exit(130)
except ActorError:
    sys.exit(3)
"""


def test_runs_in_turn_and_at_once_leave_their_surroundings_as_they_were(tmp_path):
    twice = f"""
import signal
before = dict(os.environ), signal.getsignal(signal.SIGTERM), os.getcwd()
{RUN}{RUN}
assert before == (dict(os.environ), signal.getsignal(signal.SIGTERM), os.getcwd())
"""
    (tmp_path / "b" / "work").mkdir(parents=True)
    for name in ("actors", "numba", "zmq"):
        (tmp_path / "b" / "work" / f"{name}.py").write_text("raise SystemExit('a decoy')")
    with socket.create_server(("127.0.0.1", 0)) as other_ray:
        address = f"127.0.0.1:{other_ray.getsockname()[1]}"
        foreign = {
            "RAY_ADDRESS": address,
            "RAY_REDIS_ADDRESS": address,
            "RAY_AUTH_MODE": "disabled",
        }
        with (
            Driver(tmp_path / "a", twice, environment=foreign) as first,
            Driver(tmp_path / "b", RUN, temp="long" * 40) as second,
        ):
            for driver in (first, second):
                assert driver.finish() == (0, "", "")
                assert [*driver.temp.iterdir(), *driver.home.iterdir()] == []
        assert not select.select([other_ray], [], [], 0)[0]


@pytest.mark.parametrize(
    ("strike", "code"),
    [
        (lambda driver, _: os.killpg(driver, signal.SIGINT), 130),
        (lambda _, head: os.kill(head, signal.SIGKILL), 3),
    ],
    ids=["ctrl-c", "ray killed"],
)
def test_nothing_is_left_behind(tmp_path, strike, code):
    with Driver(tmp_path, STALL) as driver:
        folder = Path(driver.line())
        time.sleep(0.3)
        family = descendants(driver.process.pid)
        assert folder.is_dir()
        assert len(family) >= 5
        strike(driver.process.pid, family[0])
        assert driver.finish(15) == (code, "", "")
    assert eventually(lambda: not any(map(alive, family)) and not folder.exists())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_nothing_is_left_behind_by_a_driver_that_ends_while_ray_starts(tmp_path, number):
    with Driver(tmp_path, STALL) as driver:
        assert eventually(lambda: len(descendants(driver.process.pid)) >= 3, 60)
        family = descendants(driver.process.pid)
        os.killpg(driver.process.pid, number)
        assert driver.finish(15)[0] in (130, -signal.SIGKILL)
    assert eventually(lambda: not any(map(alive, family)))


def test_a_head_that_no_signal_reaches_ends_when_its_driver_has_gone(tmp_path):
    deaf = """
import signal, time
from actors import head
def start_ray(*_):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    head.os.write(2, b"starting\\n")
    time.sleep(60)
head._start_ray = start_ray
head.main()
"""
    (folder := tmp_path / "ray").mkdir()
    command = [sys.executable, "-c", deaf, folder, "2", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as head:
        try:
            assert head.stderr.readline() == b"starting\n"
            head.stdin.close()
            assert head.wait(15) == 0
        finally:
            head.kill()
    assert not folder.exists()


def test_an_early_start_within_another_takes_over_its_ray_and_stops_it():
    before = set(descendants(os.getpid()))
    with early_start([]):
        head = min(set(descendants(os.getpid())) - before)
        with early_start([]):
            assert alive(head)
        assert not any(map(alive, set(descendants(os.getpid())) - before | {head}))


def test_a_ray_that_will_not_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "ray.py").write_text("raise OSError('a broken installation')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    with (
        pytest.raises(ActorError, match=r"Ray would not start.*broken installation"),
        embedded_ray(),
    ):
        pass
