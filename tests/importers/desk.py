"""Imports as a user does, and reads the result back as the twin does."""

from datetime import UTC, datetime

from typer.testing import CliRunner

from twin.cli.app import app
from twin.scenario import load

TEN = datetime(2026, 3, 3, 10, tzinfo=UTC)
BASE = """\
fabric: {gpus: 16, planes: 2, gpus_per_t0: 4, t1_per_plane: 4}
workload:
  steps: 5
  step: [{op: compute, time: 1s}, {op: all_reduce, size: 16kB}]
"""


def change(second, device, port, state):
    """A line of SONiC's, so many seconds after ten."""
    stamp = datetime.fromtimestamp(TEN.timestamp() + second, UTC).isoformat()
    was = "up" if state == "down" else "down"
    return (
        f"{stamp} {device} NOTICE swss#orchagent: :- updatePortOperStatus: "
        f"Port {port} oper state set from {was} to {state}\n"
    )


def outage(start, end, device, port):
    return change(start, device, port, "down") + change(end, device, port, "up")


class Desk:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "new.yaml"
        self.base = self.file("base.yaml", BASE)

    def file(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def command(self, *words):
        words = ["import", "--into", self.base, "-o", self.out, *words]
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        self.said = result.output
        return result.exit_code

    def imports(self, *words):
        """The faults, as (kind, name, seconds after ten, seconds long)."""
        self.out.unlink(missing_ok=True)
        assert self.command(*words) == 0, self.said
        self.scenario = load(self.out)
        self.names = {name: ", ".join(each) for name, each in self.scenario.names.items()}
        start_s = ((self.scenario.start or TEN) - TEN).total_seconds()
        return [
            (
                fault.kind,
                fault.target[0],
                None if fault.at_ps is None else round(start_s + fault.at_ps / 1e12, 2),
                None if fault.for_ps is None else round(fault.for_ps / 1e12, 2),
            )
            for fault in self.scenario.faults
        ]

    def log(self, text, *words):
        return self.imports(self.file("night.log", text), *words)

    def refusal(self, *words):
        self.out.unlink(missing_ok=True)
        before = set(self.folder.rglob("*"))
        assert self.command(*words) == 2, self.said
        assert set(self.folder.rglob("*")) == before
        return self.said
