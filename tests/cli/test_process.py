"""What only a real process shows: signals, terminals, closed pipes and files that cannot grow."""

import os
import pty
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import twin
from tests.actors.processes import descendants
from tests.runs.live import assert_replays, wait_until
from tests.telemetry.made_up import rows, scenario_file, summary_in

ENDLESS = ("--set", "workload.steps=10000000")


@contextmanager
def started(folder, *flags, stdout=subprocess.PIPE):
    command = [sys.executable, "-m", "twin", "run", scenario_file(folder), "--out", "out", *flags]
    with subprocess.Popen(
        [*command, "--no-metrics"],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_a_step(process, out):
    deadline = time.monotonic() + 600  # The kernels may have to be compiled.
    while not ((out / "steps.csv").exists() and rows(out / "steps.csv")):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_the_commands_load_gives_no_traceback(tmp_path, number):
    (tmp_path / "typer.py").write_text(f"import signal\nsignal.raise_signal({number})")
    command = [sys.executable, "-m", "twin", "list"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (130, "")


@pytest.mark.parametrize(
    ("number", "hosting"),
    [(signal.SIGINT, ["--local"]), (signal.SIGTERM, [])],
    ids=["Ctrl-C locally", "SIGTERM on Ray"],
)
def test_a_signal_ends_the_run_and_keeps_its_steps(tmp_path, number, hosting):
    out = tmp_path / "out"
    with started(tmp_path, *ENDLESS, *hosting) as process:
        wait_for_a_step(process, out)
        process.send_signal(number)
        os.killpg(process.pid, number)  # As a terminal or `timeout` would.
        stdout, stderr = process.communicate(timeout=120)
    summary = summary_in(out)
    assert (process.returncode, stderr, summary["status"]) == (130, "", "interrupted")
    assert summary["steps"]["count"] == len(rows(out / "steps.csv")) > 0
    assert f"Results: {out}" in stdout
    assert (out / "report.html").exists()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_file_that_cannot_grow_is_named_and_left_with_whole_rows(tmp_path):
    out = tmp_path / "out"
    with started(tmp_path, *ENDLESS, "--local") as process:
        wait_for_a_step(process, out)
        limit = (out / "flows.csv").stat().st_size + 20_001
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        _, stderr = process.communicate(timeout=120)
    summary = summary_in(out)
    assert (process.returncode, summary["status"]) == (3, "error")
    assert stderr == f"twin: cannot write {out / 'flows.csv'}: File too large\n"
    assert len(rows(out / "flows.csv")) == 8 * summary["steps"]["count"]
    assert not list(out.glob(".*"))


def test_a_closed_pipe_does_not_stop_the_run(tmp_path):
    with started(tmp_path, "--local") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert summary_in(tmp_path / "out")["status"] == "completed"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("--help", 0),
        ("schema", 0),
        ("run --no-such-flag", 2),
        ("check no-such-scenario", 2),
        ("explain done --json", 0),
        ("run done --local --no-metrics --out again --set expect.step_max=1ps", 1),
    ],
)
def test_closed_pipes_leave_the_exit_code_as_it_is(tmp_path, arguments, code):
    if "done" in arguments:
        twin.run(scenario_file(tmp_path), tmp_path / "done", local=True)
    gone, pipe = os.pipe()
    os.close(gone)
    command = [sys.executable, "-m", "twin", *arguments.split()]
    ran = subprocess.run(command, stdout=pipe, stderr=pipe, cwd=tmp_path)
    os.close(pipe)
    assert ran.returncode == code
    if "again" in arguments:
        assert summary_in(tmp_path / "again")["status"] == "completed"


def test_a_terminal_gets_a_live_bar_and_its_cursor_back(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = pty.openpty()
    with started(tmp_path, "--local", stdout=theirs) as process, os.fdopen(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal with an error, where a pipe gives nothing.
            while chunk := screen.read(4096):
                shown += chunk
        assert process.wait() == 0
    hide_cursor, show_cursor = b"\x1b[?25l", b"\x1b[?25h"
    assert shown.index(hide_cursor) < shown.index(b"step 12/12") < shown.rindex(show_cursor)
    assert b"over 12 steps" in shown


def test_ctrl_c_ends_forever_and_the_folder_replays_it(tmp_path):
    out = tmp_path / "out"
    with started(tmp_path, "--local", "--forever") as process:
        wait_for_a_step(process, out)
        wait_until(lambda: len(rows(out / "steps.csv")) > 12)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=120)
    assert (process.returncode, stderr) == (130, "")
    assert f"twin run --resume {out}" in stdout
    assert not (out / "control.json").exists()
    assert twin.run(out, local=True).summary["steps"] == summary_in(out)["steps"]


def kill_an_actor(process):
    titles = {pid: Path(f"/proc/{pid}/cmdline").read_text() for pid in descendants(process.pid)}
    actor, _ = (pid for pid, title in titles.items() if title.startswith("ray::MixedActor"))
    os.kill(actor, signal.SIGKILL)


@pytest.mark.parametrize(
    ("hosting", "kill", "code"),
    [(["--local"], subprocess.Popen.kill, -signal.SIGKILL), ([], kill_an_actor, 3)],
    ids=["the driver", "an actor on Ray"],
)
def test_a_killed_run_resumes_with_its_injected_faults(twin_command, tmp_path, hosting, kill, code):
    out = tmp_path / "out"
    flags = ("--pace", "2e-4", "--checkpoint-every", "0.2s", "--set", "workload.steps=50")
    with started(tmp_path, *flags, "--set", "clustermapper.period=50us", *hosting) as process:
        wait_for_a_step(process, out)
        assert twin_command("inject", out, "blackhole", "nic3/p1").exit_code == 0
        wait_until(lambda: "mapper_found" in (out / "events.jsonl").read_text())
        wait_until((out / "checkpoint.bin").exists)
        before_the_repair = (out / "checkpoint.bin").read_bytes()
        assert twin_command("inject", out, "repair", "nic3/p1").exit_code == 0
        wait_until(lambda: "repair" in (out / "events.jsonl").read_text())
        kill(process)
        assert process.wait(timeout=120) == code
    (out / "checkpoint.bin").write_bytes(before_the_repair)
    assert twin_command("inject", out, "down", "nic0/p0").exit_code == 2

    ran = twin_command("run", "--resume", out, "--no-metrics")
    assert (ran.exit_code, ran.stderr) == (0, "")
    assert "Resuming at" in ran.stdout
    assert "nic3/p1 is back" in ran.stdout
    assert_replays(out)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["--help", "list", "schema"])
def test_standard_output_on_a_full_disk_is_one_line_and_code_3(command):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "twin", command], stdout=full, stderr=subprocess.PIPE, text=True
        )
    message = "twin: cannot write standard output: No space left on device\n"
    assert (done.returncode, done.stderr) == (3, message)


def test_help_loads_neither_numba_nor_the_engine():
    command = [sys.executable, "-X", "importtime", "-m", "twin", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "twin.cli.zoom" in imports
    assert "numba" not in imports and "twin.engine" not in imports
