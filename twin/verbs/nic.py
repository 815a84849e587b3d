"""An open NIC."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from twin.verbs.qp import Qp
from twin.verbs.region import Region
from twin.verbs.results import Completion

if TYPE_CHECKING:
    from twin.verbs.cluster import Cluster


class Nic:
    """`Cluster.open` gives one. It has a single completion queue for all its QPs."""

    def __init__(self, cluster: "Cluster", number: int) -> None:
        self._cluster, self._number = cluster, number
        self._completions: list[Completion] = []

    @property
    def number(self) -> int:
        return self._number

    def register(self, array: NDArray[Any]) -> Region:
        """Let Writes read and fill an array in place. It is kept alive as long as the cluster."""
        return Region(self, self._cluster._network.cards, array)

    def connect(self, peer: "Nic") -> tuple[Qp, Qp]:
        """A new connection, made out of band in no time: the QP here, and the peer's."""
        if not isinstance(peer, Nic):
            raise TypeError(f"peer must be a Nic from Cluster.open, not {peer!r}")
        if peer._cluster is not self._cluster:
            raise ValueError(f"{peer!r} belongs to another cluster")
        if peer is self:
            raise ValueError(f"{self!r} cannot connect to itself")
        network = self._cluster._network
        here, there = network.cards.connect(self.number, peer.number, network.now_ps)
        ends = Qp(self, peer, here), Qp(peer, self, there)
        self._cluster._qps[here], self._cluster._qps[there] = ends
        return ends

    def poll(self) -> list[Completion]:
        """Take all completions so far, oldest first. No time passes."""
        completions, self._completions = self._completions, []
        return completions

    def _add(self, completion: Completion) -> None:
        self._completions.append(completion)
        self._cluster._open_sends -= completion.kind == "send"

    def __repr__(self) -> str:
        return f"<Nic {self.number}>"
