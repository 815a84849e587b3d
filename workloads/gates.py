"""Turns triggers, which any rank may fire or wait for, into gates, which each live on one rank.

Ranks wait for each other only through messages. So a trigger lives on the source of the first flow
that waits for it, and empty transfers carry a firing from another rank, or the word to start to
one.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from workloads.transfers import Gates, Transfers


def with_triggers(transfers: Transfers, hooks: Sequence[tuple[int, int, int, int]]) -> Transfers:
    """Each hook is: the trigger waited for, its firings, and those fired when sent and received."""
    sources, destinations = transfers.sources.tolist(), transfers.destinations.tolist()
    homes: dict[int, int] = {}
    for source, hook in zip(sources, hooks, strict=True):
        if hook[0]:
            homes.setdefault(hook[0], source)
    gate_of = {trigger: gate for gate, trigger in enumerate(homes, start=1)}
    fresh = count(len(homes) + 1)
    signals: list[tuple[int, int, int, int, int, int]] = []

    def firing(trigger: int, rank: int) -> int:
        if trigger not in homes or homes[trigger] == rank:
            return gate_of.get(trigger, 0)
        gate = next(fresh)
        signals.append((rank, homes[trigger], gate, 1, 0, gate_of[trigger]))
        return gate

    def waiting(trigger: int, firings: int, rank: int) -> tuple[int, int]:
        if not trigger or homes[trigger] == rank:
            return gate_of.get(trigger, 0), firings
        gate = next(fresh)
        signals.append((homes[trigger], rank, gate_of[trigger], firings, 0, gate))
        return gate, 1

    rows = [
        (a, b, *waiting(waits_for, firings, a), firing(when_sent, a), firing(when_received, b))
        for a, b, (waits_for, firings, when_sent, when_received) in zip(
            sources, destinations, hooks, strict=True
        )
    ]
    columns, nothing = np.array(rows + signals, np.int64).T, np.zeros(len(signals), np.int64)
    return replace(
        transfers,
        sources=columns[0],
        destinations=columns[1],
        sizes_bytes=np.append(transfers.sizes_bytes, nothing),
        delays_ps=np.append(transfers.delays_ps, nothing),
        gates=Gates(*columns[2:]),
    )
