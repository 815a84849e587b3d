"""A run that is told to stop, or that a node was lost. tests/cluster loses real ones."""

import json
import signal
from concurrent.futures import Future

import pytest

import twin
from actors import MOST_LOSSES, ActorError, NodeLostError
from tests.telemetry.made_up import TINY, rows, summary_in
from twin.engine.layout import Layout
from twin.engine.simulation import Simulation
from twin.runs.control import Control, Request
from twin.runs.options import Options
from twin.runs.start import Observer, conduct

FAULTY = f"""{TINY}
faults:
  - {{kind: down, target: p0-t1-0, at: 305us, for: 500us}}
  - {{kind: loss, target: p1-t1-1, at: 0us, rate: 5%}}
"""


class Watcher(Observer):
    def __init__(self):
        self.notes, self.events = [], []

    def noted(self, remark):
        self.notes.append(remark)

    def advanced(self, update, stats):
        self.events += update.events


def scenario(tmp_path, **changes):
    (tmp_path / "faulty.yaml").write_text(FAULTY)
    return twin.load(tmp_path / "faulty.yaml", changes)


def strike(monkeypatch, times_us, trouble):
    """Calls `trouble` in the first advance past each time. The simulation pauses every 50 us."""
    updates, hold_at, times_ps = (
        Simulation.updates,
        Simulation.hold_at,
        [t * 10**6 for t in times_us],
    )

    def hold_soon(self, time_ps):
        hold_at(self, min(time_ps, self._driver.now_ps + 50 * 10**6))

    def troubled(self):
        for update in updates(self):
            if times_ps and update.now_ps > times_ps[0]:
                del times_ps[0]
                trouble()
            yield update

    monkeypatch.setattr(Simulation, "hold_at", hold_soon)
    monkeypatch.setattr(Simulation, "updates", troubled)


def lose_a_node():
    raise NodeLostError("the Ray node at 10.0.0.2 was lost")


def run(scenario, out, every_s=None):
    options = Options(out, layout=Layout(local=True), checkpoint_every_s=every_s)
    return conduct(scenario, options, watcher := Watcher()).summary, watcher


@pytest.mark.parametrize(
    ("fidelity", "every_s", "place", "losses_us"),
    [
        ("packet", None, "the start", [900, 400, 1500]),
        ("packet", 0.0, "the checkpoint at", [200, 400, 600, 900, 1500]),
        ("hybrid", 0.0, "the checkpoint at", [400]),
    ],
)
def test_losses_change_no_result(tmp_path, monkeypatch, fidelity, every_s, place, losses_us):
    faulty = scenario(tmp_path, fidelity=fidelity)
    unbroken, calm = run(faulty, tmp_path / "unbroken")
    strike(monkeypatch, losses_us, lose_a_node)
    summary, watcher = run(faulty, tmp_path / "broken", every_s)
    assert len(watcher.notes) == len(losses_us)
    assert all(f"was lost. Going on from {place}" in note for note in watcher.notes)
    assert f"lost a Ray node {len(losses_us)} time" in summary["warnings"].pop()
    assert summary | {"wall_s": 0} == unbroken | {"wall_s": 0}
    assert watcher.events == calm.events
    for name in ("steps.csv", "flows.csv", "events.jsonl", "faults.csv"):
        assert (tmp_path / "broken" / name).read_text() == (
            tmp_path / "unbroken" / name
        ).read_text()


def test_no_fault_is_taken_into_the_time_that_is_being_made_up(tmp_path, monkeypatch):
    request, waiting = Request({"kind": "down", "target": "p0-t1-1"}, Future()), []

    def lose_a_node_and_inject():
        waiting.append(request)
        lose_a_node()

    strike(monkeypatch, [900], lose_a_node_and_inject)
    monkeypatch.setattr(Control, "take", lambda _: waiting.pop() if waiting else None)
    options = Options(tmp_path / "out", layout=Layout(local=True), takes_faults=True)
    summary = conduct(scenario(tmp_path), options, Observer()).summary
    is_done, text = request.answer.result(0)
    assert not is_done and "on its way back to" in text
    assert summary["faults"] == {"down": 1, "loss": 1}


def test_a_run_that_keeps_losing_nodes_gives_up_and_keeps_its_steps(tmp_path, monkeypatch):
    strike(monkeypatch, [900] * (MOST_LOSSES + 1), lose_a_node)
    with pytest.raises(ActorError, match=f"{MOST_LOSSES + 1} losses with no checkpoint between"):
        run(scenario(tmp_path), tmp_path / "out")
    summary = summary_in(tmp_path / "out")
    assert summary["status"] == "error"
    assert summary["steps"]["count"] == len(rows(tmp_path / "out/steps.csv")) > 0


def test_at_a_signal_the_summary_is_written_before_the_actors_are_stopped(tmp_path, monkeypatch):
    out, found, leave = tmp_path / "out", {}, Simulation.__exit__

    def look(self, *exception):
        found.update(
            json.loads((out / "summary.json").read_text()),
            files=[path.name for path in out.iterdir()],
        )
        leave(self, *exception)

    monkeypatch.setattr(Simulation, "__exit__", look)
    strike(monkeypatch, [900], lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        run(scenario(tmp_path), out)
    assert found["status"] == "interrupted"
    assert found["steps"]["count"] == len(rows(out / "steps.csv")) > 0
    assert "faults.csv" in found["files"]
    assert (out / "report.html").exists()
