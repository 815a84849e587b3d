import socket

import pytest

from tests.telemetry.made_up import scenario_file
from twin.engine.simulation import Simulation
from twin.scenario import ScenarioError


def assert_refused(ran, folder, reason):
    assert (ran.exit_code, ran.stdout) == (2, "")
    assert reason in ran.stderr
    assert "Traceback" not in ran.stderr
    assert not (folder / "runs").exists()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--local --nic-actors 2", "--local"),
        ("--local --switch-actors 2", "--local"),
        ("--local --mixed-actors 2", "--local"),
        ("--local --ray 127.0.0.1:1", "--ray"),
        ("--ray-wait 1min", "--ray-wait"),
        ("--ray 127.0.0.1:1 --ray-wait soon", "--ray-wait"),
        ("--mixed-actors 2 --switch-actors 1", "--switch-actors"),
        ("--nic-actors 0", "at least 1"),
        ("--nic-actors 9", "9"),
        ("--local --no-metrics --metrics-host 127.0.0.1", "--metrics-host"),
        ("--local --no-metrics --metrics-port 0", "--metrics-port"),
        ("--local --metrics-port 70000", "65535"),
        ("--local --metrics-host=", "empty"),
        ("--local --overwrite", "--out"),
        ("--local --set seed", "KEY=VALUE"),
        ("--local --set fabric.gpsu=8", "gpus"),
        ("--local --pace 0", "--pace"),
        ("--local --pace nan", "--pace"),
        ("--local --pace inf", "--pace"),
        ("--local --forever --set workload.steps=3", "--forever cannot go with"),
        ("--local --checkpoint-every 5", "--checkpoint-every: 5 has no unit"),
        ("--local --linger -1s", "--linger: must be"),
        ("--local --no-metrics --linger 1s", "--linger"),
        ("--resume out", "--resume cannot go with SCENARIO"),
        ("--locla", "--local"),
        ("--pcap nic8", "--pcap: there is no nic8; this fabric has nic0 to nic7"),
        ("--pcap nic0 --pcap rack1", "--pcap: 'rack1' is not a target"),
        ("--pcap=", "--pcap: '' is not a target"),
        ("--pcap nic0 --pcap-from 5", "--pcap-from: 5 has no unit"),
        ("--pcap nic0 --pcap-from -1us", "--pcap-from: must be"),
        ("--pcap nic0 --pcap-to 14:00:05", "--pcap-to: a clock time needs"),
        ("--pcap nic0 --pcap-from 2ms --pcap-to 2ms", "--pcap-to: must be later"),
        ("--pcap nic0 --pcap-limit 1Gb", "--pcap-limit: 'Gb' is not a unit"),
        ("--pcap-from 1ms", "--pcap-from needs --pcap"),
        ("--pcap-limit 1GB", "--pcap-limit needs --pcap"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(twin_command, tmp_path, flags, reason):
    assert_refused(twin_command("run", scenario_file(tmp_path), *flags.split()), tmp_path, reason)


def test_a_busy_port_that_was_asked_for_is_refused(twin_command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = twin_command("run", scenario_file(tmp_path), "--local", "--metrics-port", port)
    assert_refused(ran, tmp_path, str(port))


def test_a_folder_with_files_in_it_is_refused(twin_command, tmp_path):
    ran = twin_command("run", scenario_file(tmp_path), "--local", "--no-metrics", "--out", tmp_path)
    assert_refused(ran, tmp_path, f"{tmp_path} is not empty")


@pytest.mark.parametrize("command", ["run", "check", "check --json"])
def test_check_refuses_what_the_engine_would(twin_command, tmp_path, monkeypatch, command):
    def refuse(*arguments, **keywords):
        raise ScenarioError("the engine cannot run this")

    monkeypatch.setattr(Simulation, "__init__", refuse)
    ran = twin_command(*command.split(), scenario_file(tmp_path))
    assert_refused(ran, tmp_path, "the engine cannot run this")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--from 0 --to 8", "--to: there is no rank 8"),
        ("--from -1 --to 2", "--from: there is no rank -1"),
        ("--from 2 --to 2", "must differ"),
        ("--from 0 --to 1 --psn 16777216", "--psn"),
        ("--from 0", "--to"),
    ],
)
def test_a_packet_that_cannot_exist_is_refused(twin_command, tmp_path, flags, reason):
    assert_refused(twin_command("trace", scenario_file(tmp_path), *flags.split()), tmp_path, reason)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--write nowhere/table.md", "no folder"),
        ("--write .", "is a folder"),
        ("--only x", "no such experiment"),
    ],
)
def test_validation_is_refused_before_any_experiment(twin_command, tmp_path, flags, reason):
    assert_refused(twin_command("validate", "--local", *flags.split()), tmp_path, reason)


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_long_path_stays_whole_in_an_error(twin_command, tmp_path, command):
    folder = tmp_path / ("a [red] folder " * 10).strip()
    folder.mkdir()
    path = scenario_file(folder, "sead: 3\n")
    assert_refused(twin_command(command, path), tmp_path, f"{path}:10")
