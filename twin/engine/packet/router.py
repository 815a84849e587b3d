"""Sorts a shard's outbox by the shard that each packet is for."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from actors import Batch
from twin.engine.packet.partition import Partition
from twin.fabric import outbox
from twin.fabric.outbox import Outbox
from twin.fabric.packet import Packet
from twin.jit import I32, I64, grown, table, table_of
from twin.topology.interface import Topology


def wire_dtype(without: Collection[str] = ()) -> np.dtype[np.void]:
    """Return a packet's dtype for the codec: unsigned, with the fields in `without` as padding."""
    dtype: Any = Packet.dtype
    names = [name for name in dtype.names if name not in without]
    layout: Any = {
        "names": names,
        "formats": [f"u{dtype[name].itemsize}" for name in names],
        "offsets": [dtype.fields[name][1] for name in names],
        "itemsize": dtype.itemsize,
    }
    unsigned: np.dtype[np.void] = np.dtype(layout)
    return unsigned


WIRE_DTYPE = wire_dtype()


class _BatchCutter:
    """Cuts batches out of an Outbox."""

    def __init__(self, source: Outbox, dtype: np.dtype[Any]) -> None:
        self._source, self._dtype = source, dtype
        self._viewed: object = None

    def __getstate__(self) -> dict[str, object]:
        """Leave out the views of the outbox, which would be restored as copies."""
        return {"_source": self._source, "_dtype": self._dtype, "_viewed": None}

    def cut(self, count: int) -> Batch:
        source = self._source
        if source.packets is not self._viewed:
            self._viewed, room = source.packets, len(source.packets)
            self._packets = np.frombuffer(source.packets[:].view(np.uint8), self._dtype)
            width = source.row_bytes
            self._payloads = source.payloads[: room * width].reshape(room, width)
        return Batch(self._packets[:count], self._payloads[:count])


class Router:
    def __init__(
        self,
        topology: Topology,
        shares: Sequence[Partition],
        index: int,
        source: Outbox,
        dtype: np.dtype[Any],
    ) -> None:
        switch_ports, planes = topology.graph.first_ports, topology.planes
        ranges = sorted(
            [(share.nics.start * planes, owner) for owner, share in enumerate(shares) if share.nics]
            + [
                (switch_ports[run.start], owner)
                for owner, share in enumerate(shares)
                for run in share.switches
            ]
        )
        self._first_ports, self._owners = (
            table_of(I64, each) for each in zip(*ranges, strict=True)
        )
        self._index, self._source = index, source
        self._cutter = _BatchCutter(source, dtype)
        self._rows, self._ends = table(I32, 0), table(I64, len(shares))
        self._empty = _BatchCutter(Outbox(row_bytes=source.row_bytes), dtype).cut(0)
        self._silence = [self._empty] * len(shares)
        self._only_taker: int | None = None
        if len(shares) == 1:
            self._only_taker = 0
        elif len(shares) == 2 and shares[index].role != "mixed":
            self._only_taker = 1 - index

    def batches(self) -> tuple[list[Batch], Batch]:
        """Split the outbox into a batch for each other shard, and one for this shard itself."""
        count = self._source.count
        if count == 0:
            return self._silence, self._empty
        batches, whole = self._silence.copy(), self._cutter.cut(count)
        if self._only_taker is not None:
            batches[self._only_taker] = whole
        else:
            self._rows = rows = grown(self._rows, 2 * count)
            outbox.split(self._source, self._first_ports, self._owners, self._ends, rows)
            start = 0
            for owner, stop in enumerate(self._ends[:].tolist()):
                if stop > start:
                    batches[owner] = Batch(whole.packets, whole.payloads, rows[start:stop])
                start = stop
        own, batches[self._index] = batches[self._index], self._empty
        return batches, own
