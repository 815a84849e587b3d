"""One hash of everything that a run simulated.

Where a run is cut into updates depends on the host. So each kind of record has a running hash of
its own, which sees the same bytes however the records are batched.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict

from twin.engine.results import Totals, Update


class Digest:
    def __init__(self) -> None:
        self._streams = [hashlib.sha256() for _ in ("steps", "collectives", "flows", "events")]

    def add(self, update: Update) -> None:
        # An event's message is left out, so that rewording it changes no digest.
        events = [(e.time_ps, e.event, _canonical(e.details)) for e in update.events]
        batches: list[Sequence[tuple[object, ...]]]
        batches = [update.steps, update.collectives, update.flows, events]
        for stream, records in zip(self._streams, batches, strict=True):
            stream.update("".join(",".join(map(str, r)) + "\n" for r in records).encode())

    def close(self, totals: Totals, now_ps: int, status: str, qp_failures: int) -> str:
        streams = [stream.hexdigest() for stream in self._streams]
        whole = _canonical([streams, asdict(totals), now_ps, status, qp_failures])
        return hashlib.sha256(whole.encode()).hexdigest()


def _canonical(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
