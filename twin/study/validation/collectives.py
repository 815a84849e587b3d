"""Collectives of 64 ranks, with random loss at every NIC."""

from collections.abc import Iterator
from dataclasses import replace

from twin.study.validation.rows import (
    GBPS,
    LOOSELY,
    PERCENT,
    SMALL_EFFECT,
    Row,
    holds,
    near,
    percent_below,
    under,
    unjudged,
)
from twin.study.validation.runner import ScenarioRunner

_SMALL, _LARGE = "4MB", "256MB"
_AGAINST_ROCE = "given only against RoCE"


def _bus_gbps(runner: ScenarioRunner, size: str, loss: str | None) -> float:
    faults = {"faults.0.rate": loss} if loss else {"faults": None}
    # A small collective meets few losses, so it is repeated.
    steps = 10 if size == _SMALL else 1
    return runner.run({"workload.step.0.size": size, "workload.steps": steps, **faults}).bus_gbps


def all_reduce_loss(runner: ScenarioRunner) -> Iterator[Row]:
    clean = {}
    for size in (_SMALL, _LARGE):
        clean[size] = _bus_gbps(runner, size, None)
        yield unjudged(f"Bus bandwidth, {size}, no loss", _AGAINST_ROCE, GBPS.show(clean[size]))
    small, large = (percent_below(_bus_gbps(runner, size, "0.1%"), clean[size]) for size in clean)
    quantity = "Bandwidth lost at 0.1% loss"
    yield under(f"{quantity}, {_LARGE}", "barely any", large, PERCENT, SMALL_EFFECT).if_missed(
        "The ring waits `resend_margin` for each resend that is lost too, and that is fitted to "
        "the figure at 1% loss."
    )
    yield holds(
        f"{quantity}, {_SMALL}",
        "more than when large",
        PERCENT.show(small),
        small > large,
        "over the row above",
    )
    kept = 100 * _bus_gbps(runner, _LARGE, "1%") / clean[_LARGE]
    row = near(
        f"Bandwidth kept at 1% loss, {_LARGE}", "about a third", kept, PERCENT, 100 / 3, LOOSELY
    )
    yield replace(row, is_calibration=True).noting(
        "The ring waits for each lost packet, and longest for a lost resend. How Pollara finds one "
        "is not published, so `resend_margin` is fitted to this figure."
    )


def all_to_all_loss(runner: ScenarioRunner) -> Iterator[Row]:
    for size in (_SMALL, _LARGE):
        for loss in (None, "0.1%"):
            rate = GBPS.show(_bus_gbps(runner, size, loss))
            yield unjudged(f"Bus bandwidth, {size}, {loss or 'no'} loss", _AGAINST_ROCE, rate)
