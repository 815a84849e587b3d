import pytest

import twin
from tests.cli.live import MAPPER, results_in
from tests.telemetry.made_up import rows, scenario, summary_in
from twin.engine.layout import Layout
from twin.study import checkpoints
from twin.study.options import CaptureOptions, Options
from twin.study.run import Watcher, conduct, resume

STORM = """faults:
  - {kind: blackhole, target: nic3/p1, at: 100us, for: 900us}
  - {kind: loss, target: p0-t1-*, rate: 5%, per_minute: 600000, for: 200us}
  - {kind: slow, target: gpu2, factor: 50%, at: 200us, for: 1ms}
"""
LOCAL = Layout(local=True)


class Impatient(Watcher):
    """Presses Ctrl-C once so many steps are on disk, which is after the latest checkpoint."""

    def __init__(self, steps):
        self.steps = steps

    def advanced(self, update, tally):
        if tally.steps.count >= self.steps:
            raise KeyboardInterrupt


def interrupted(tiny, out, steps=5, layout=LOCAL, every_s=0, **options):
    with pytest.raises(KeyboardInterrupt):
        options = Options(out, layout=layout, checkpoint_every_s=every_s, **options)
        conduct(tiny, options, Impatient(steps))
    assert summary_in(out)["status"] == "interrupted"
    assert (out / "checkpoint.pickle").exists() == (every_s == 0)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("layout", "every_s"),
    [(LOCAL, 0), (LOCAL, None), (Layout(True, 2, 1), 0)],
    ids=["one shard", "no checkpoint", "three shards"],
)
def test_a_run_broken_twice_ends_like_an_unbroken_one(twin_command, tmp_path, layout, every_s):
    more = STORM + MAPPER + "payload: true\nexpect: {slowdown: 100x}\n"
    tiny = scenario(tmp_path, more, **{"workload.steps": 6})
    whole = twin.run(tiny, tmp_path / "whole", local=True, pcap="nic3")
    interrupted(tiny, tmp_path / "first", 2, layout, every_s, capture=CaptureOptions(("nic3",)))
    out = (tmp_path / "first").rename(tmp_path / "moved")
    with pytest.raises(KeyboardInterrupt):
        resume(out, Options(checkpoint_every_s=every_s), Impatient(4))

    ran = twin_command("run", "--resume", out, "--metrics-port", 0)
    assert (ran.exit_code, ran.stderr) == (0, "")
    assert ("Resuming at" in ran.stdout) == (every_s == 0)
    assert results_in(out) == results_in(whole.folder)
    assert {"capture.pcap", "payload.npz"} < set(contents(out))
    assert "has ended" in twin_command("run", "--resume", out).stderr


def test_a_run_with_a_duration_resumes_on_either_side_of_it(tmp_path):
    tiny = scenario(tmp_path, **{"workload.duration": "1ms"})
    whole = twin.run(tiny, tmp_path / "whole", local=True)
    for steps in (2, whole.summary["steps"]["count"]):
        interrupted(tiny, tmp_path / str(steps), steps)
        folder = resume(tmp_path / str(steps), Options(), Watcher()).folder
        assert results_in(folder) == results_in(whole.folder)


def test_refusals_lose_nothing(twin_command, tmp_path, monkeypatch):
    out, tiny = tmp_path / "out", scenario(tmp_path)
    interrupted(tiny, out)

    def assert_refused(reason, *flags):
        before = contents(out)
        ran = twin_command("run", "--resume", out, "--no-metrics", *flags)
        assert (ran.exit_code, contents(out)) == (2, before)
        assert reason in ran.stderr

    assert_refused("started with --local", "--mixed-actors", 2)
    assert_refused("started with --local", "--nic-actors", 1)
    assert_refused("--set", "--set", "seed=2")
    assert_refused("--pcap", "--pcap", "nic0")
    with monkeypatch.context() as other:
        other.setattr(checkpoints, "_version", lambda: "mrc-twin 99")
        assert_refused("this is mrc-twin 99")
    damage = {"scenario.yaml": "was edited", "steps.csv": "has lost", "resume.pickle": "damaged"}
    for name, reason in (damage | {"checkpoint.pickle": "damaged"}).items():
        content = (out / name).read_bytes()
        (out / name).write_bytes(content[:90])
        assert_refused(reason)
        (out / name).write_bytes(content)
    assert "no run to resume" in twin_command("run", "--resume", tmp_path).stderr
    assert "SCENARIO" in twin_command("run").stderr

    assert twin_command("run", "--resume", out, "--local", "--no-metrics").exit_code == 0
    assert results_in(out) == results_in(twin.run(tiny, tmp_path / "whole", local=True).folder)


@pytest.mark.parametrize("more", ["", STORM + "payload: true\n"], ids=["healthy", "stormy"])
def test_an_endless_run_leaves_the_scenario_of_its_steps_and_can_go_on(tmp_path, more):
    out, counts = tmp_path / "out", []
    interrupted(scenario(tmp_path, more, **{"workload.duration": "600h"}), out, forever=True)
    for _ in range(2):
        counts.append(len(rows(out / "steps.csv")))
        again = twin.run(out / "scenario.yaml", tmp_path / "again", local=True, overwrite=True)
        for name in ("steps.csv", "flows.csv"):
            assert rows(out / name) == rows(again.folder / name)
        with pytest.raises(KeyboardInterrupt):
            resume(out, Options(), Impatient(counts[-1] + 5))
    assert counts[0] < counts[1]
