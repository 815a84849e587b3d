import json
import subprocess
import sys
import tomllib
from itertools import cycle

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests import needs
from tests.telemetry.made_up import TINY, scenario_file


def test_check_counts_the_fabric(twin_command, tmp_path):
    ran = twin_command("check", scenario_file(tmp_path), "--set", "fabric.planes=3", "--json")
    facts = json.loads(ran.stdout)
    # A plane has 2 T0s and 4 T1s. Of a GPU's 7 peers, 3 are 2 links away and 4 are 4 away.
    assert (facts["gpus"], facts["switches"], facts["links"]) == (8, 3 * 6, 3 * (8 + 2 * 4))
    assert facts["oversubscription"] == 1
    assert facts["average_path_links"] == pytest.approx((3 * 2 + 4 * 4) / 7)
    assert min(facts["estimate"].values()) > 0
    assert not (tmp_path / "runs").exists()


def test_every_listed_scenario_has_its_comment_and_passes_check(twin_command):
    listed = dict(line.split(maxsplit=1) for line in twin_command("list").stdout.splitlines())
    files = {path.stem: path for path in (needs.ROOT / "scenarios").glob("*.yaml")}
    assert listed.keys() == files.keys() >= {"t1-reboot"}
    for name, comment in listed.items():
        assert comment.startswith(files[name].read_text().splitlines()[0].lstrip("# "))
        checked = twin_command("check", name)
        assert checked.exit_code == 0
        assert "of memory" in checked.stdout


def test_check_holds_qp_state_against_fast_memory(twin_command, tmp_path):
    # In an all-to-all among 8 GPUs, each NIC has a QP to and from each of the 7 others.
    check = [
        "check",
        scenario_file(tmp_path),
        "--set",
        "workload.step=[{op: all_to_all, size: 8kB}]",
    ]
    state = json.loads(twin_command(*check, "--json").stdout)["qp_state"]
    assert (state["busiest_nic_qps"], state["bytes"], state["fits"]) == (14, 14 * 16_000, True)
    assert "224 kB against 35 MB of fast memory: it fits" in twin_command(*check).stdout

    check += ["--set", "transport.qp_memory=100kB", "--set", "transport.qp_miss=3us"]
    state = json.loads(twin_command(*check, "--json").stdout)["qp_state"]
    assert (state["cached_qps"], state["fits"], state["miss_s"]) == (6, False, 3e-6)
    assert "room for 6, and a QP that does not fit pays 3 us" in twin_command(*check).stdout


def test_every_listed_piece_of_hardware_can_be_named_in_a_scenario(twin_command, tmp_path):
    nics, switches, _ = twin_command("list", "hardware").stdout.split("\n\n")
    assert "Tomahawk 6: 102" in switches
    for key, section in (("nic", nics), ("switch", switches)):
        heading, *lines = section.splitlines()
        assert f"fabric.{key}" in heading
        assert len(lines) >= 3
        for line in lines:
            setting = f"fabric.{key}={line.split()[0]}"
            assert twin_command("check", scenario_file(tmp_path), "--set", setting).exit_code == 0


def test_every_listed_model_trains_on_a_listed_gpu(twin_command, tmp_path):
    models = twin_command("list", "models").stdout.splitlines()[1:]
    gpus = twin_command("list", "hardware").stdout.split("\n\n")[2].splitlines()[1:]
    assert len(models) >= len(gpus) >= 8
    for model, gpu in zip(models, cycle(gpus)):
        setting = f"workload={{model: {model.split()[0]}, gpu: {gpu.split()[0]}}}"
        ran = twin_command("check", scenario_file(tmp_path), "--set", setting, "--json")
        assert f"{json.loads(ran.stdout)['parameters'] / 1e9:,.1f}B parameters" in model


def test_check_suggests_hybrid_only_for_a_long_packet_run(twin_command, tmp_path):
    check = ["check", scenario_file(tmp_path)]
    assert "hybrid" not in twin_command(*check).stdout
    check += ["--set", "workload={model: llama3-8b, steps: 2000}"]
    assert "With `fidelity: hybrid`" in twin_command(*check).stdout
    assert "With `fidelity" not in twin_command(*check, "--set", "fidelity=hybrid").stdout


def test_the_schema_tells_a_scenario_from_a_misspelt_one(twin_command):
    schema, tiny = json.loads(twin_command("schema").stdout), YAML(typ="safe").load(TINY)
    jsonschema.validate(tiny, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tiny | {"sead": 3}, schema)


def test_the_version_is_the_projects():
    project = tomllib.loads((needs.ROOT / "pyproject.toml").read_text())["project"]
    shown = subprocess.check_output([sys.executable, "-m", "twin", "--version"], text=True)
    assert shown == f"twin {project['version']}\n"
