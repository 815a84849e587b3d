"""The ZeroMQ sockets of one actor: a PULL socket for all peers, and a PUSH socket to each."""

import os
import time
from collections.abc import Sequence
from typing import Any

import zmq

from actors import sockets
from actors.errors import PeerLostError

_CHECK_MS = 250
_ZERO_COPY_BYTES = 128 * 1024
_SPIN_S = 1e-3

# Plain integers and the methods beneath `zmq.Socket`: its enums and wrappers cost microseconds.
_EVENTS, _POLLIN, _DONTWAIT = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.DONTWAIT)
_send: Any = zmq.backend.Socket.send
_get: Any = zmq.backend.Socket.get


class Mesh:
    """Carries frames between the actors of one run, and admits nobody else."""

    def __init__(self, index: int, names: Sequence[str], secret: bytes, host: str) -> None:
        self._index, self._names, self._secret = index, names, secret
        self.peers = [peer for peer in range(len(names)) if peer != index]
        self._context = sockets.new_context()
        self._outputs: dict[int, zmq.Socket[bytes]] = {}
        self._input = self._context.socket(zmq.PULL)
        self._input.rcvtimeo = _CHECK_MS
        self.endpoint = sockets.listen(self._input, host, secret, index, self.peers)

    def connect(self, endpoints: Sequence[str]) -> None:
        """Connect to every peer, and wait until each has admitted this actor."""
        for peer in self.peers:
            output = self._outputs[peer] = self._context.socket(zmq.PUSH)
            sockets.dial(output, endpoints[peer], self._secret, self._index, peer)
        dialled = [(self._names[peer], output) for peer, output in self._outputs.items()]
        sockets.await_admission(self._names[self._index], dialled)

    def send(self, peer: int, frame: bytes | memoryview) -> None:
        """A large frame is sent from its buffer, which must not change until it has arrived."""
        try:
            _send(self._outputs[peer], frame, _DONTWAIT, len(frame) < _ZERO_COPY_BYTES)
        except zmq.Again:
            raise self._lost(peer) from None

    def receive(self) -> memoryview:
        """The next frame from any peer. Waits for as long as all peers are alive."""
        self._spin()
        while True:
            try:
                return self._input.recv(0, False).buffer
            except zmq.Again:
                self.check_peers()

    def _spin(self) -> None:
        """Polls before it blocks, as waking a sleeping core costs more than a short round."""
        deadline_s = time.perf_counter() + _SPIN_S
        while not _get(self._input, _EVENTS) & _POLLIN and time.perf_counter() < deadline_s:
            os.sched_yield()

    def check_peers(self) -> None:
        for peer, output in self._outputs.items():
            if not sockets.is_alive(output):
                raise self._lost(peer)

    def _lost(self, peer: int) -> PeerLostError:
        return sockets.lost(self._names[self._index], self._names[peer], self._outputs[peer])

    def close(self) -> None:
        for socket in (self._input, *self._outputs.values()):
            socket.close()
        self._context.term()
