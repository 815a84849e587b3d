"""Loads wiring files for the tests."""

from twin.scenario import load
from twin.scenario.wiring.formats.kinds import read_wiring

IDLE = {"step": [{"op": "compute", "time": "1us"}]}


def cables_in(path):
    """Each cable once, from the end that sorts first."""
    devices = read_wiring(path).content.devices()
    return [cable for cables in devices.values() for cable in cables if cable.near < cable.far]


def ends_in(path):
    return {(*near, *far) for near, far, _ in cables_in(path)}


def written(folder, text, name="wiring"):
    (folder / name).write_text("".join(text), encoding="utf-8")
    return folder / name


def loaded(path, workload=None, faults=(), **fabric):
    data = {"fabric": {"file": str(path), **fabric}, "workload": IDLE | (workload or {})}
    return load(data | {"faults": list(faults)})


def noted(scenario, heading):
    notes = scenario.fabric.wiring.notes
    return {name for note in notes if note.heading == heading for name in note.names}
