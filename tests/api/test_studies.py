"""The studies from Python, against their commands and against the files that they write."""

import csv
import inspect
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

import twin
from tests.needs import ROOT
from tests.study.brief.pages import Page
from twin.cli.app import app

FAULTS = "[{kind: slow, target: gpu1, factor: 50%, at: 100us}, {kind: down, target: nic2/p1}]"
NAME = "=<img src=x>&'`a`"


@pytest.mark.parametrize(
    ("study", "arguments", "flags", "tables"),
    [
        ("sweep", {"vary": {"transport.evs": [16, 32]}}, "--vary transport.evs=16,32", "rows"),
        (
            "compare",
            {"transports": ["mrc", "uet"], "no_assumptions": True},
            "--transports mrc,uet --no-assumptions",
            "rows",
        ),
        (
            "whatif",
            {"reboot": "spine-a", "for_": "1min", "max_slowdown": "90%"},
            "--reboot spine-a --for 1min --max-slowdown 90%",
            "waves batches in_force",
        ),
        ("triage", {"target": "gpu1", "repair_in": "2h"}, "--target gpu1 --repair-in 2h", "flips"),
        ("risk", {"groups": 1}, "--groups 1", "fatal costly repairs"),
    ],
)
def test_a_study_is_silent_and_returns_its_json(
    twin_command, small, capfd, study, arguments, flags, tables
):
    common = {"set": {"faults": FAULTS}, "seeds": 2, "local": True, "out": "out"}
    answer = getattr(twin, study)(small, **arguments, **common)
    assert tuple(capfd.readouterr()) == ("", "")
    words = ["--set", f"faults={FAULTS}", "--seeds", 2, "--local", "--out", "out", "--json"]
    printed = json.loads(twin_command(study, small, *flags.split(), *words).stdout)
    assert json.loads(json.dumps(answer.facts())) == printed
    assert list(answer) == list(printed)
    for key in tables.split():
        assert getattr(answer, key) is answer[key]
        assert len(answer[key]) == len(printed[key]) and len(answer[key].columns) > 1
        assert all(list(row) == list(answer[key].columns) for row in printed[key])
    assert Page(answer._repr_html_()).conclusion == answer.conclusion
    if study != "sweep":
        Page(answer.page.read_text("utf-8")).assert_is_a_brief()


@pytest.mark.parametrize("study", ["sweep", "compare", "explain", "whatif", "triage", "risk"])
def test_every_flag_is_an_argument_with_its_default(study):
    flags = {p.opts[0]: p for p in typer.main.get_command(app).commands[study].params}
    arguments = inspect.signature(getattr(twin, study)).parameters.values()
    defaults = {"--" + each.name.rstrip("_").replace("_", "-"): each.default for each in arguments}
    for name in filter(lambda name: name.startswith("--"), flags.keys() - {"--json"}):
        expected = inspect.Parameter.empty if flags[name].required else flags[name].default
        assert (defaults[name] or None) == (expected or None), name


def test_a_tie_at_the_top_does_not_recommend_what_is_cheap_and_slow(small):
    rates = {"a": "200Gb/s", "b": "200Gb/s", "slow": "25Gb/s"}
    three = [twin.load(small, {"name": k, "fabric.link_rate": v}) for k, v in rates.items()]
    answer = twin.compare(three, no_assumptions=True, local=True)
    assert answer.rows.cost[2] < answer.rows.cost[0]
    assert answer.conclusion.startswith("a and b are level, and ahead of the rest.")
    assert "Choose among a and b on other grounds.\n" in Page(answer._repr_html_()).text


def test_a_loaded_scenario_derives_its_defaults_again(small):
    """The uplinks follow the links, unless the first rate were frozen into the scenario."""
    loaded = twin.load(small, set={"workload.steps": 1, "fabric.link_rate": "50Gb/s"})
    vary = {"fabric.link_rate": ["200Gb/s"], "transport.evs": np.array([16, 32])}
    rows = twin.sweep(loaded, vary, seeds=1, local=True, out="out").rows
    assert rows["transport.evs"].tolist() == [16, 32]
    runs = [twin.load(folder) for folder in Path("out/runs").iterdir()]
    assert {(each.fabric.uplink_rate_bps, each.workload.steps) for each in runs} == {(200e9, 1)}
    small.write_text(small.read_text().replace("gpus: 4", "gpus: 8"))
    for changed in (loaded, loaded.model_copy(update={"seed": 9})):
        with pytest.raises(twin.OptionError, match=r"changed after twin\.load"):
            twin.sweep(changed, vary, local=True)


def test_loaded_scenarios_are_compared_with_their_own_settings(small):
    rates = ("50Gb/s", "200Gb/s")
    both = [twin.load(small, set={"fabric.link_rate": rate}) for rate in rates]
    lines = []
    answer = twin.compare(*both, no_assumptions=True, local=True, progress=lines.append)
    assert answer.winners == {"fastest": "scenario 2"}
    assert "[2/2]" in lines[-1]


@pytest.mark.parametrize("vary", [{"seed": [1]}, {"a": 3}, {"a": []}, {"a": [1, 1]}, "a"])
def test_bad_axes_are_refused_before_anything_is_written(small, vary):
    with pytest.raises(twin.OptionError, match="vary"):
        twin.sweep(small, vary, local=True)
    assert not Path("runs").exists()


@pytest.fixture
def night(small):
    fault = {"kind": "slow", "target": NAME, "factor": "50%", "at": "200us"}
    keys = {"names": {NAME: "gpu1"}, "start": "2026-03-03T23:30:00Z", "workload.steps": 12}
    faults = [fault, {"kind": "down", "target": "p0-t1-1", "at": "60us", "for": "40us"}]
    return twin.run(twin.load(small, set=keys | {"faults": faults}), "night", local=True)


def test_a_run_is_read_as_its_files_have_it(night):
    run = twin.read(night)
    assert run.summary == night.summary
    for name in ("steps", "faults", "links"):
        plain = pd.read_csv(night.folder / f"{name}.csv").select_dtypes("number")
        ours = getattr(run, name)[plain.columns].astype(float)
        assert len(plain) and ours.to_numpy() == pytest.approx(plain.to_numpy(), nan_ok=True)
    assert run.faults.target.tolist() == ["p0-t1-1", NAME]
    assert run.faults.time[1] == pd.Timestamp("2026-03-03T23:30:00.0002Z")
    assert "<img" not in run._repr_html_()

    path = night.folder / "faults.csv"
    rows = list(csv.reader(path.read_text().splitlines()))
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        saved = ([cell.replace(".", ",") for cell in row] for row in rows[1:])
        csv.writer(file, delimiter=";").writerows([["Faults"], map(str.upper, rows[0]), *saved, []])
    pd.testing.assert_frame_equal(twin.read("night").faults, run.faults)


def test_an_explanation_has_the_readers_names_clock_and_money(night, twin_command, capfd):
    answer = twin.explain(night, tz="Asia/Tokyo", gpu_hour_price="€9000000")
    assert tuple(capfd.readouterr()) == ("", "")
    page = Page(answer.page.read_text("utf-8"))
    page.assert_is_a_brief()
    assert NAME in page.conclusion
    assert f"€{answer.lost_gpu_hours['total'] * 9e6:.2f} (" in page.conclusion
    assert "2026-03-04 08:30:00 to" in page.text and "Asia/Tokyo" in page.text
    assert "faulty since 08:30:00.0002" in page.text
    assert answer.failures.empty and "lost_gpu_hours" in answer.failures
    assert answer.facts() == json.loads(twin_command("explain", "night", "--json").stdout)
    last = twin_command("explain", "night").stdout.splitlines()[-1]
    words = shlex.split(last)
    assert words[:5] == ["twin", "triage", "night", "--target", NAME]
    assert twin_command(*words[1:], "--seeds", 2, "--local").exit_code == 0


@pytest.mark.parametrize("name", ["packet", "hybrid", "sampled", "failed"])
def test_a_folder_of_the_release_is_read_whole(name):
    folder = ROOT / "tests" / "stored" / "format1" / "folders" / name
    run = twin.read(folder)
    assert run.steps.weight.sum() == run.summary["steps"]["count"]
    for table in ("faults", "links"):
        assert getattr(run, table).iloc[:, 0].size == len(pd.read_csv(folder / f"{table}.csv"))


def test_a_zone_that_could_change_nothing_is_refused(small):
    with pytest.raises(twin.OptionError, match="a `start` that has a zone"):
        twin.explain(twin.run(small, local=True), tz="UTC")


def test_the_package_and_its_commands_load_nothing_heavy():
    code = (
        "import sys, twin, twin.cli.app; heavy = {'numba', 'numpy', 'pandas', 'jinja2'}\n"
        "assert not heavy & set(sys.modules)\n"
        "twin.load; assert not {'numba', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("study", "first", "others"),
    [
        (
            "triage",
            {"target": "gpu1"},
            [{"repair_in": "2h"}, {"last_checkpoint": "1s"}, {"rates": "rates.yaml"}],
        ),
        ("risk", {"groups": 0}, [{"repair_in": "2h"}, {"rates": "rates.yaml"}]),
        ("whatif", {"reboot": "spine-a", "for_": "1min"}, [{"max_slowdown": "90%"}]),
    ],
)
def test_another_question_leaves_the_earlier_answer(small, study, first, others):
    Path("rates.yaml").write_text("port: {element: nic_link, mtbf_hours: 10, lasts: 1h}")
    job = {"step": "[{op: compute, time: 1ms}]", "checkpoint_every": "1min", "restart_takes": "1s"}
    settings = {f"workload.{key}": value for key, value in job.items()}
    settings["faults"] = "[{kind: slow, target: gpu1, factor: 50%}]"

    def ask(changes):
        answer = getattr(twin, study)(small, **first | changes, set=settings, seeds=2, local=True)
        return Path(answer.folder)

    page = (folder := ask({})) / "report.html"
    written = page.read_bytes()
    assert len({folder, *map(ask, others)}) == 1 + len(others)
    assert page.read_bytes() == written
    assert ask({}) == folder
