"""The claim that MRC speeds up the all-to-all of a very large cluster."""

from collections.abc import Iterator, Mapping

from twin.study.validation.rows import ABOUT, PERCENT, Row, near, unjudged
from twin.study.validation.trial import Bench

_CLAIMED_PERCENT = 35
_ROCE = {"transport.kind": "roce", "fabric.planes": 1, "fabric.kind": "clos3"}
_SMALL = {"fabric.gpus": 1024}
_PLACEMENTS = {"in_order": "groups of neighbours", "random": "groups spread at random"}


def _gain(bench: Bench, both: Mapping[str, object], roce: Mapping[str, object]) -> float:
    return 100 * (bench.run({**both, **roce}).mean_step_ps / bench.run(both).mean_step_ps - 1)


def all_to_all(bench: Bench) -> Iterator[Row]:
    gains = []
    for placement, label in _PLACEMENTS.items():
        placed = {"workload.placement": placement}
        gains.append(_gain(bench, placed, _ROCE))
        yield unjudged(f"MRC's gain over RoCE, {label}", "", PERCENT.show(gains[-1]))
        small = _gain(bench, placed | _SMALL, _ROCE | {"fabric.kind": "multiplane"})
        yield unjudged("The same on 1,024 GPUs, both in two tiers", "", PERCENT.show(small))
    claim = f"up to {_CLAIMED_PERCENT}%"
    yield near(
        "The larger gain on 32,768 GPUs", claim, max(gains), PERCENT, _CLAIMED_PERCENT, ABOUT
    ).noting(
        "The claim comes with no set-up, and this one was fixed before it was run. RoCE has one QP "
        "for each peer. What MRC gains is ECMP's collisions, so it turns on how much traffic "
        "leaves the T0s; where little does, RoCE is ahead. Hybrid misses its accuracy bounds "
        "more often under RoCE, so take the figures as rough."
    )
