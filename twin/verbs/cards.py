"""The NICs of a shard with no ranks behind them: their QP slots, memory keys and queues."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from twin.engine.packet.parts import NicPart
from twin.engine.packet.ranks.state import Op
from twin.jit import NEVER, NONE, table
from twin.scenario import TransportSettings
from twin.transport.build import bindings_of
from twin.transport.nic import opening, records
from twin.verbs import kernels
from workloads import Compute, Program
from workloads.program import Pairs

_COMPLETIONS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class _Reservation(Compute):
    """Does nothing, but asks for QPs from each NIC to itself, so that the engine lays them out."""

    slots: int = 0

    def pairs(self) -> Pairs:
        nics = self.members.repeat(self.slots)
        return Pairs(nics, nics, np.tile(np.arange(self.slots), len(self.members)))


def reserving_program(nics: int, qps_per_nic: int) -> Program:
    return Program.in_order([_Reservation(np.arange(nics), 0, 0.0, slots=qps_per_nic)])


class Cards:
    """Takes over a part that was built for `reserving_program`. A QP is named by its index."""

    def __init__(self, part: NicPart, settings: TransportSettings) -> None:
        self._part, self._transport, self._bindings = part, part.transport, bindings_of(settings)
        part.ranks.ops, part.ranks.ranks["wake_ps"], part.payloads = table(Op, 0), NEVER, None
        part.ranks.ranks["agenda"] = NONE
        self._slots = int(self._transport.nics["qps"][0])
        self._transport.nics["qps"] = 0
        self._memory: list[list[NDArray[np.uint8]]] = [[] for _ in part.nics]
        self._request = table(records.MessageRow, 1)
        self._request["next"] = NONE
        self._completed = table(kernels.Completed, _COMPLETIONS_AT_ONCE)

    def register(self, nic: int, memory: NDArray[np.uint8]) -> int:
        """Returns its r_key. Kernels hold its address from now on, so it is kept alive."""
        transport, r_key = self._transport, len(self._memory[nic])
        if r_key == transport.settings.regions_per_nic:
            wider = table(records.RegionRow, len(self._memory) * 2 * r_key)
            wider[:].reshape(-1, 2 * r_key)[:, :r_key] = transport.regions[:].reshape(-1, r_key)
            transport.regions, transport.settings.regions_per_nic = wider, 2 * r_key
        self._memory[nic].append(memory)
        row = nic * transport.settings.regions_per_nic + r_key
        transport.regions[row] = (memory.ctypes.data, len(memory))
        return r_key

    def connect(self, first: int, second: int, now_ps: int) -> tuple[int, int]:
        nics, qps = self._transport.nics, self._transport.qps
        numbers = {nic: int(nics["qps"][nic]) for nic in (first, second)}
        for nic, number in numbers.items():
            if number == self._slots:
                raise ValueError(
                    f"nic{nic} has no QP left of its {self._slots}; raise the cluster's qps_per_nic"
                )
        indexes = []
        for nic, peer in ((first, second), (second, first)):
            index = nic * self._slots + numbers[nic]
            qps["channel"][index] = np.count_nonzero(
                qps["peer"][index - numbers[nic] : index] == peer
            )
            qps["peer"][index], qps["peer_qp"][index] = peer, numbers[peer]
            nics["qps"][nic] += 1
            opening.open_qps.bind(self._bindings)(self._transport, index, index + 1)
            kernels.join.bind(self._bindings)(self._transport, index)
            self._catch_up(now_ps)
            indexes.append(index)
        return indexes[0], indexes[1]

    def post_receive(self, qp: int) -> None:
        self._transport.qps["receives_posted"][qp] += 1

    def post_write(self, now_ps: int, **fields: int) -> None:
        """The fields are those of a Message."""
        for name, value in fields.items():
            self._request[name] = value
        kernels.post.bind(self._bindings)(self._part.state, self._request, now_ps)
        self._catch_up(now_ps)

    def _catch_up(self, now_ps: int) -> None:
        """A sweep of no time refills the pools, and lets the part see its new alarms."""
        self._part.sweep(now_ps)

    def next_chance_ps(self, from_ps: int) -> int:
        return kernels.next_chance_ps(self._part.state, from_ps)

    def take_completions(self) -> list[tuple[int, ...]]:
        """As the fields of a `kernels.Completed`."""
        rows: list[tuple[int, ...]] = []
        while count := kernels.take_completions(self._transport, self._completed):
            rows += self._completed[:count].tolist()
        return rows

    def failure(self, qp: int) -> int:
        return int(self._transport.qps["failure"][qp])

    def evs(self, qp: int) -> list[tuple[int, ...]]:
        """As the fields of a `kernels.EvReading`."""
        rows = table(
            kernels.EvReading, self._transport.settings.planes * self._transport.pools.evs_per_table
        )
        return list(rows[: kernels.read_evs(self._transport, qp, rows)].tolist())
