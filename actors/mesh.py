"""The ZeroMQ sockets of one actor: a PULL socket for all peers, and a PUSH socket to each."""

import hmac
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

import zmq

from actors.errors import PeerLostError

SILENCE_S = 8
"""A peer is lost after this long without a heartbeat. ZeroMQ's own thread answers heartbeats, so
an actor that is busy in a kernel is not silent."""

_CONNECT_S = 12
_CHECK_MS = 250
_ZERO_COPY_BYTES = 128 * 1024
_SPIN_S = 200e-6

# Plain integers and the methods beneath `zmq.Socket`: its enums and wrappers cost microseconds.
_EVENTS, _POLLIN, _DONTWAIT = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.DONTWAIT)
_send: Any = zmq.backend.Socket.send
_get: Any = zmq.backend.Socket.get


def _password(secret: bytes, sender: int, receiver: int) -> bytes:
    """Good for one direction between two actors, so the secret itself is never sent."""
    return hmac.digest(secret, f"{sender}>{receiver}".encode(), "sha256").hex().encode()


def _keep_gate(gate: zmq.Socket[bytes], passwords: dict[bytes, bytes]) -> None:
    """Answer ZeroMQ's questions (RFC 27) on whether to admit a connection: each peer once."""
    with gate:
        try:
            while True:
                version, request, *_, user, password = gate.recv_multipart()
                admitted = user in passwords and hmac.compare_digest(passwords[user], password)
                if admitted:
                    del passwords[user]
                gate.send_multipart([version, request, b"200" if admitted else b"400", *[b""] * 3])
        except zmq.ContextTerminated:
            pass


class Mesh:
    """Carries frames between the actors of one run, and admits nobody else."""

    def __init__(self, index: int, names: Sequence[str], secret: bytes, host: str) -> None:
        self._index, self._names, self._secret = index, names, secret
        self.peers = [peer for peer in range(len(names)) if peer != index]
        self._context = zmq.Context()
        self._context.setsockopt(zmq.LINGER, 0)
        self._context.setsockopt(zmq.IPV6, ":" in host)
        self._outputs: dict[int, zmq.Socket[bytes]] = {}
        self._open_gate()
        self._input = self._context.socket(zmq.PULL)
        self._input.plain_server = True
        self._input.zap_domain = b"actors"
        self._input.rcvtimeo = _CHECK_MS
        self._input.bind(f"tcp://[{host}]:*" if ":" in host else f"tcp://{host}:*")
        self.endpoint = self._input.getsockopt_string(zmq.LAST_ENDPOINT)

    def _open_gate(self) -> None:
        gate = self._context.socket(zmq.REP)
        gate.bind("inproc://zeromq.zap.01")
        passwords = {b"%d" % p: _password(self._secret, p, self._index) for p in self.peers}
        threading.Thread(target=_keep_gate, args=(gate, passwords), daemon=True).start()

    def connect(self, endpoints: Sequence[str]) -> None:
        """Connect to every peer, and wait until each has admitted this actor."""
        for peer in self.peers:
            output = self._outputs[peer] = self._context.socket(zmq.PUSH)
            output.plain_username = b"%d" % self._index
            output.plain_password = _password(self._secret, self._index, peer)
            # With these two, the socket is writable exactly while its first connection lives.
            output.immediate = True
            output.reconnect_ivl = -1
            output.heartbeat_ivl = 1000
            output.heartbeat_timeout = SILENCE_S * 1000
            output.connect(endpoints[peer])
        deadline_s = time.monotonic() + _CONNECT_S
        for peer, output in self._outputs.items():
            if not output.poll(max(0, int(1000 * (deadline_s - time.monotonic()))), zmq.POLLOUT):
                raise PeerLostError(
                    f"{self._names[self._index]} could not connect to {self._names[peer]}"
                    f" at {endpoints[peer]}"
                )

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
        """Waking a sleeping core costs more than a short round. Yielding lets others run first."""
        deadline_s = time.perf_counter() + _SPIN_S
        while not _get(self._input, _EVENTS) & _POLLIN and time.perf_counter() < deadline_s:
            os.sched_yield()

    def check_peers(self) -> None:
        for peer, output in self._outputs.items():
            if not output.poll(0, zmq.POLLOUT):
                raise self._lost(peer)

    def _lost(self, peer: int) -> PeerLostError:
        return PeerLostError(
            f"{self._names[peer]} stopped answering {self._names[self._index]}:"
            " its process, its node or the network between them has failed"
        )

    def close(self) -> None:
        for socket in (self._input, *self._outputs.values()):
            socket.close()
        self._context.term()
