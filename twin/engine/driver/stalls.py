"""Says who waits for whom when a job can make no progress."""

from collections.abc import Sequence

import numpy as np

from twin.engine.reports import Waiter
from workloads import Compute, Program, Transfers

_MOST_SHOWN = 4


def _listed(ranks: Sequence[int]) -> str:
    more = f" and {len(ranks) - _MOST_SHOWN} more" if len(ranks) > _MOST_SHOWN else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:_MOST_SHOWN]))}{more}"


def _late_senders(waiter: Waiter, program: Program, everyone: Sequence[Waiter]) -> list[int]:
    """Its partners in the op that have not come so far, or whose Writes to it are stuck."""
    node = program.nodes[waiter.op]
    first, second, _ = node.pairs()
    partners = first[second == waiter.rank]
    if not isinstance(node, Transfers):
        partners = np.append(partners, second[first == waiter.rank])
    known = set(partners.tolist())
    late = {
        other.rank
        for other in everyone
        if other.rank in known and (other[:2] < waiter[:2] or waiter.rank in other.unanswered)
    }
    return sorted(late or known)


def _describe(waiter: Waiter, program: Program, everyone: Sequence[Waiter]) -> str:
    node = program.nodes[waiter.op]
    needs = []
    if isinstance(node, Compute):
        needs.append("its GPU")
    if waiter.unanswered:
        needs.append(f"{_listed(waiter.unanswered)} to acknowledge its data")
    if waiter.pieces_missing:
        senders = _late_senders(waiter, program, everyone)
        needs.append(f"data from {_listed(senders)}" if senders else "its data to be sent")
    return (
        f"rank {waiter.rank}, in {node.name} of step {waiter.step}, waits for {' and '.join(needs)}"
    )


def explain(everyone: Sequence[Waiter], program: Program) -> str:
    """The ranks that are furthest behind come first, and of those the ones with most
    Writes stuck.
    """
    ordered = sorted(
        everyone, key=lambda each: (each.step, each.op, -len(each.unanswered), each.rank)
    )
    firsts: dict[int, Waiter] = {}
    for waiter in ordered:
        firsts.setdefault(waiter.rank, waiter)
    ordered = list(firsts.values())
    lines = [_describe(waiter, program, everyone) for waiter in ordered[:_MOST_SHOWN]]
    if len(ordered) > _MOST_SHOWN:
        lines.append(f"{len(ordered) - _MOST_SHOWN} more ranks wait")
    return "; ".join(lines)
