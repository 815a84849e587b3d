"""`twin run` on its embedded Ray, watched and struck from outside."""

import ipaddress
import os
import re
import signal
import time
from pathlib import Path

from tests import needs
from tests.actors.processes import Driver, alive, descendants, eventually, kernel_cache
from tests.telemetry.made_up import rows, scenario_file, summary_in

ENDLESS = ("--no-metrics", "--set", "workload.steps=10000000")
PATIENCE_S = 600
"""The kernels may have to be compiled."""


def twin_run(folder, *flags, first="", **options):
    words = ["twin", "run", str(scenario_file(folder)), "--out", str(folder / "out"), *flags]
    script = f"{first}\nfrom twin.cli import main\nsys.argv = {words!r}\nmain()"
    return Driver(folder, script, environment={"TWIN_CACHE_DIR": kernel_cache()}, **options)


def wait_for_steps(driver, out):
    steps = out / "steps.csv"
    eventually(
        lambda: driver.process.poll() is not None or (steps.exists() and rows(steps)), PATIENCE_S
    )
    assert driver.process.poll() is None, driver.finish()
    return rows(steps)


def test_a_whole_run_talks_and_listens_on_loopback_only(tmp_path):
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = [needs.program("strace"), "-f", "--seccomp-bpf", "-e", calls, "-o", tmp_path / "trace"]
    # Ray is imported first, and so reads its settings before anything can change them.
    with twin_run(tmp_path, "--metrics-port", "0", first="import ray", prefix=strace) as driver:
        code, _, errors = driver.finish(PATIENCE_S)
    assert (code, errors, summary_in(tmp_path / "out")["status"]) == (0, "", "completed")
    trace = (tmp_path / "trace").read_text()
    hosts = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    assert len(hosts) == len(re.findall(r"sa_family=AF_INET", trace)) > 10
    assert {
        h for h in hosts if not ipaddress.ip_address(h.removeprefix("::ffff:")).is_loopback
    } == set()
    assert "htons(53)" not in trace


def test_a_killed_actor_ends_the_run_and_keeps_its_steps(tmp_path):
    out = tmp_path / "out"
    with twin_run(tmp_path, *ENDLESS) as driver:
        finished = wait_for_steps(driver, out)
        family = descendants(driver.process.pid)
        titles = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in family}
        actor, _ = (pid for pid, title in titles.items() if title.startswith("ray::MixedActor"))
        os.kill(actor, signal.SIGKILL)
        start_s = time.monotonic()
        code, _, errors = driver.finish()
        assert time.monotonic() - start_s < 15
    assert code == 3
    assert re.fullmatch(r"twin: mixed actor [01] died: .*\n", errors)
    summary, steps = summary_in(out), rows(out / "steps.csv")
    assert (summary["status"], summary["steps"]["count"]) == ("error", len(steps))
    assert steps[: len(finished)] == finished
    assert eventually(lambda: not any(map(alive, family)))


def test_a_killed_driver_leaves_no_process_or_file_behind(tmp_path):
    with twin_run(tmp_path, *ENDLESS) as driver:
        wait_for_steps(driver, tmp_path / "out")
        family = descendants(driver.process.pid)
        assert len(family) >= 5
        folder = Path(Path(f"/proc/{family[0]}/cmdline").read_text().split("\0")[3])
        assert folder.name.startswith("twin-ray-") and folder.is_dir()
        driver.process.kill()
        code, _, errors = driver.finish(15)
    assert (code, errors) == (-signal.SIGKILL, "")
    assert eventually(lambda: not any(map(alive, family)) and not folder.exists())
