"""What PFC and credits promise, and what they risk."""

from collections.abc import Iterator

from twin.study.validation.rows import Row, holds
from twin.study.validation.trial import Bench, Trial

_CREDITS = {"transport": {"kind": "infiniband"}}
_STATIC_CREDITS = {"transport": {"kind": "infiniband", "routing": "static"}}


def _dropped(trial: Trial) -> int:
    return trial.totals.packets["lost"] + trial.totals.packets["trimmed"]


def incast(bench: Bench) -> Iterator[Row]:
    unprotected = _dropped(bench.attempt({"transport.pfc": False}))
    for label, changes in (("PFC", {}), ("InfiniBand's credits", _CREDITS)):
        dropped = _dropped(bench.run(changes))
        is_met = dropped == 0 < unprotected
        yield holds(f"Packets dropped under {label}", "none", str(dropped), is_met, "none").noting(
            f"With `pfc: false` the same incast drops {unprotected:,}."
        )


def deadlock(bench: Bench) -> Iterator[Row]:
    for label, changes, cause in (
        ("PFC", {}, "pfc_deadlock"),
        ("credits", _STATIC_CREDITS, "credit_deadlock"),
    ):
        trial = bench.attempt(changes)
        rings = [e.details["ports"] for e in trial.events if e.details.get("cause") == cause]
        found = f"`{cause}` of {len(rings[0])} ports" if rings else "no deadlock"
        is_met = [len(ring) for ring in rings] == [trial.scenario.fabric.switches]
        quantity = f"What the run reports under {label}"
        yield holds(quantity, "a deadlock", found, is_met, "with the whole ring")
