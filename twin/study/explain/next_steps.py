"""The commands that go on from an explanation to a decision."""

import shlex
from pathlib import Path

from twin.study.explain.verdict import Findings
from twin.study.whatif.flapping import FEWEST_FLAPS

REPAIR_IN = "24h"
"""It only fills the flag in. Triage says at which repair time its answer flips."""


def triage_commands(folder: Path, found: Findings) -> dict[str, str]:
    """By target, for each that is still broken. A drain is a decision that was already made."""
    broken = (each["target"] for each in found["still_down"] if each["kind"] != "drain")
    return {target: triage_command(folder, target) for target in broken}


def commands_for_flaps(folder: Path, found: Findings) -> dict[str, str]:
    """By target, for each that failed again and again. An import leaves every flap repaired."""
    repeated = (each for each in found["repairs"] if each["strikes"] >= FEWEST_FLAPS)
    targets = (each["target"] for each in repeated if each["kinds"] != ["drain"])
    return {target: triage_command(folder, target) for target in targets}


def triage_command(folder: Path, target: str) -> str:
    return shlex.join(["twin", "triage", str(folder), "--target", target, "--repair-in", REPAIR_IN])


def risk_command(folder: Path) -> str:
    return shlex.join(["twin", "risk", str(folder)])
