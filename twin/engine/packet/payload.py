"""Real bytes: gives each rank its buffers, and checks what the ops leave in them against NumPy.

Buffers hold unsigned bytes, and a reduction adds them modulo 256. That is exact in any order and
for any size, where a sum of floats would not be.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.engine.packet.ranks import exchange
from twin.engine.packet.ranks.nccl.tables import block_offsets
from twin.engine.packet.ranks.ops import buffer_bytes
from twin.engine.packet.ranks.state import OP_ENDED, PIECE_ARRIVED, Ranks
from twin.jit import I64, NONE, table
from twin.transport.nic.records import RegionRow
from twin.transport.nic.state import Transport
from workloads import Collective, Compute, Moe, Program, Transfers

Bytes = NDArray[np.uint8]


def _parts(size: int, count: int) -> NDArray[np.int64]:
    """Return the bounds of `count` nearly equal parts of `size` bytes, the longer ones first."""
    index = np.arange(count + 1)
    return index * (size // count) + np.minimum(index, size % count)


class Payloads:
    def __init__(
        self, program: Program, seed: int, nics: range, ranks: Ranks, transport: Transport
    ) -> None:
        self._nodes, self._seed, self._nics, self._ranks = program.nodes, seed, nics, ranks
        self._memory: dict[tuple[int, int], Bytes] = {}
        """For each rank and op: its buffer, and behind that its slots."""
        self._transport = transport
        self._last_sum: tuple[tuple[Any, ...], Bytes] | None = None
        self.checked_bytes = 0
        self.results: dict[str, Bytes] = {}
        """Each rank's latest input and output for each collective."""
        transport.settings.regions_per_nic = len(self._nodes)
        transport.regions = table(RegionRow, len(nics) * len(self._nodes))
        self._tasks = {
            (nics[local], op): index
            for index, (local, op, place) in enumerate(
                ranks.tasks[:][["rank", "op", "position"]].tolist()
            )
            if place != NONE and not isinstance(self._nodes[op], Compute)
        }
        for rank, op in self._tasks:
            self._allocate(rank, op)

    def refill(self, job: int, step: int) -> None:
        """Reset a job's buffers to their inputs for `step`."""
        for rank, op in self._memory:
            if self._ranks.ranks["job"][rank - self._nics.start] == job:
                self._buffer(rank, op)[:] = self._input(rank, op, step)

    def _buffer(self, rank: int, op: int) -> Bytes:
        return self._memory[rank, op][: buffer_bytes(self._nodes[op])]

    def _slots(self, rank: int, op: int) -> Bytes:
        """By the step's parity, and by piece."""
        slots = self._memory[rank, op][buffer_bytes(self._nodes[op]) :]
        return slots.reshape(2, -1, self._ranks.ops["slot_bytes"][op])

    def _allocate(self, rank: int, op: int) -> None:
        slots_bytes = 2 * self._ranks.ops["pieces"][op] * self._ranks.ops["slot_bytes"][op]
        self._memory[rank, op] = np.zeros(buffer_bytes(self._nodes[op]) + slots_bytes, np.uint8)
        self._buffer(rank, op)[:] = self._input(rank, op, 0)
        self._register(rank, op)

    def _register(self, rank: int, op: int) -> None:
        index, slots = (rank - self._nics.start) * len(self._nodes) + op, self._slots(rank, op)
        self._transport.regions[index] = (slots.ctypes.data, slots.size)
        self._ranks.tasks["buffer"][self._tasks[rank, op]] = self._memory[rank, op].ctypes.data

    def _input(
        self, rank: int, op: int, step: int, start: int = 0, stop: int | None = None
    ) -> Bytes:
        """Generate a span of a rank's input to an op. It is seeded, so any shard can do so."""
        stop = buffer_bytes(self._nodes[op]) if stop is None else stop
        generator = np.random.PCG64([self._seed, rank, op, step]).advance(start // 8)
        words = generator.random_raw((stop + 7) // 8 - start // 8)
        return words.view(np.uint8)[start % 8 : start % 8 + stop - start]

    def _sum(self, members: tuple[int, ...], op: int, step: int) -> Bytes:
        if self._last_sum is None or self._last_sum[0] != (members, op, step):
            total = np.zeros(buffer_bytes(self._nodes[op]), np.uint8)
            for rank in members:
                total += self._input(rank, op, step)
            self._last_sum = (members, op, step), total
        return self._last_sum[1]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the buffers, and move the posted Writes' pointers to their new addresses."""
        self.__dict__.update(state)
        messages, tasks = self._transport.messages[:], self._ranks.tasks
        before = tasks["buffer"].copy()
        for rank, op in self._memory:
            self._register(rank, op)
        moves = dict(
            zip(self._tasks, (tasks["buffer"] - before)[list(self._tasks.values())], strict=True)
        )
        for posted in np.flatnonzero(messages["source_address"]):
            rank = self._nics[self._transport.qps["nic"][messages["qp"][posted]]]
            messages["source_address"][posted] += moves[rank, messages["r_key"][posted]]

    def review(self, endings: NDArray[Any]) -> None:
        """Check the buffers of the ops just logged as ended. Call it before the ranks go on."""
        for kind, rank, op, step, item in endings[["kind", "rank", "op", "step", "item"]].tolist():
            if kind == PIECE_ARRIVED:
                self._check_transfer(rank, op, step, item)
            elif kind == OP_ENDED:
                if not isinstance(self._nodes[op], Transfers):
                    self._check_collective(rank, op, step)
                self._buffer(rank, op)[:] = self._input(rank, op, step + 1)

    def _compare(self, found: Bytes, expected: Bytes, rank: int, op: int, step: int) -> None:
        if not np.array_equal(found, expected):
            name = self._nodes[op].name
            raise AssertionError(f"{name} of step {step} left wrong bytes on rank {rank}")
        self.checked_bytes += len(found)

    def _check_transfer(self, rank: int, op: int, step: int, piece: int) -> None:
        node, stripes = self._nodes[op], self._ranks.qps_per_peer
        assert isinstance(node, Transfers)
        listed = np.flatnonzero(node.destinations == rank)[piece // stripes]
        start, stop = _parts(node.sizes_bytes[listed], stripes)[piece % stripes :][:2].tolist()
        sent = self._input(int(node.sources[listed]), op, step, start, stop)
        self._compare(self._slots(rank, op)[step % 2, piece, : len(sent)], sent, rank, op, step)

    def _check_collective(self, rank: int, op: int, step: int) -> None:
        node = self._nodes[op]
        assert isinstance(node, Collective | Moe)
        place = int(self._ranks.tasks["position"][self._tasks[rank, op]])
        group, position = divmod(place, node.groups.size)
        members = tuple(node.groups.members.reshape(-1, node.groups.size)[group].tolist())
        if isinstance(node, Moe) or node.name == "all_to_all":
            found, expected = self._exchanged(members, group, position, op, step)
        else:
            found, expected = self._reduced(node, members, position, op, step)
        self._compare(found, expected, rank, op, step)
        self.results[f"op{op}_rank{rank}_input"] = self._input(rank, op, step)
        self.results[f"op{op}_rank{rank}_output"] = found.copy()

    def _reduced(
        self, node: Collective, members: tuple[int, ...], position: int, op: int, step: int
    ) -> tuple[Bytes, Bytes]:
        found, bounds = self._buffer(members[position], op), _parts(node.size_bytes, len(members))
        if node.name == "all_gather":
            spans = zip(members, bounds.tolist(), bounds[1:].tolist(), strict=False)
            return found, np.concatenate([self._input(r, op, step, a, b) for r, a, b in spans])
        own = slice(None) if node.name == "all_reduce" else slice(*bounds[position : position + 2])
        return found[own], self._sum(members, op, step)[own]

    def _exchanged(
        self, members: tuple[int, ...], group: int, position: int, op: int, step: int
    ) -> tuple[Bytes, Bytes]:
        """Return the found and expected bytes of an all-to-all at one member, sender by sender."""
        spans = table(I64, 2 * len(members))
        exchange.incoming_spans(self._ranks, op, group, step, position, spans)
        slots = self._slots(members[position], op)[step % 2]
        found, expected = [], []
        for sender, (start, size) in enumerate(spans[:].reshape(-1, 2).tolist()):
            expected.append(self._input(members[sender], op, step, start, start + size))
            if sender == position:
                found.append(self._buffer(members[sender], op)[start : start + size])
                continue
            found += [slots[slot, :n] for slot, n in self._pieces(op, sender, position, size)]
        return np.concatenate(found), np.concatenate(expected)

    def _pieces(self, op: int, sender: int, receiver: int, size: int) -> Iterator[tuple[int, int]]:
        """Return the slot and the size of each piece that one position sends another."""
        row, stripes = self._ranks.ops[:][op], self._ranks.qps_per_peer
        if not row["channels"]:
            yield from enumerate(np.diff(_parts(size, stripes)).tolist(), sender * stripes)
            return
        block, blocks = int(row["block_size"]), int(row["group_size"] // row["block_size"])
        turn = block_offsets(blocks).tolist().index((receiver // block - sender // block) % blocks)
        first_link = (turn * block + (receiver - sender) % block) * row["channels"]
        for link, share in enumerate(np.diff(_parts(size, row["channels"])), first_link):
            sizes = np.diff(_parts(share, max(1, -(-share // row["piece_bytes"]))))
            yield from enumerate(sizes.tolist(), link * (row["link_pieces"] + 1))
