"""ZeroMQ connections that need the run's secret, are made once, and show whether they live."""

import hmac
import threading
import time
from collections.abc import Iterable
from urllib.parse import urlsplit

import zmq

from actors.errors import PeerLostError

SILENCE_S = 6
"""A peer is lost after this long without a heartbeat. ZeroMQ's own thread answers heartbeats, so
an actor that is busy in a kernel is not silent."""

_CONNECT_S = 12


def password(secret: bytes, caller: int, listener: int) -> bytes:
    """Good for one direction between two ends, so the secret itself is never sent."""
    return hmac.digest(secret, f"{caller}>{listener}".encode(), "sha256").hex().encode()


def _keep_gate(gate: zmq.Socket[bytes], passwords: dict[bytes, bytes]) -> None:
    """Answer ZeroMQ's questions (RFC 27) on whether to admit a connection: each caller once."""
    with gate:
        try:
            while True:
                version, request, *_, user, given = gate.recv_multipart()
                admitted = user in passwords and hmac.compare_digest(passwords[user], given)
                if admitted:
                    del passwords[user]
                gate.send_multipart([version, request, b"200" if admitted else b"400", *[b""] * 3])
        except zmq.ContextTerminated:
            pass


def new_context() -> zmq.Context[zmq.Socket[bytes]]:
    context = zmq.Context()
    context.setsockopt(zmq.LINGER, 0)
    return context


def listen(
    socket: zmq.Socket[bytes], host: str, secret: bytes, index: int, callers: Iterable[int]
) -> str:
    """Bind the one listening socket of its context to a free port, and return the endpoint."""
    gate = socket.context.socket(zmq.REP)
    gate.bind("inproc://zeromq.zap.01")
    passwords = {b"%d" % caller: password(secret, caller, index) for caller in callers}
    threading.Thread(target=_keep_gate, args=(gate, passwords), daemon=True).start()
    socket.plain_server = True
    socket.zap_domain = b"actors"
    socket.ipv6 = ":" in host
    socket.bind(f"tcp://[{host}]:*" if ":" in host else f"tcp://{host}:*")
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)


def dial(socket: zmq.Socket[bytes], endpoint: str, secret: bytes, index: int, peer: int) -> None:
    socket.plain_username = b"%d" % index
    socket.plain_password = password(secret, index, peer)
    socket.ipv6 = "[" in endpoint
    # With these two, the socket is writable exactly while its first connection lives.
    socket.immediate = True
    socket.reconnect_ivl = -1
    socket.heartbeat_ivl = 1000
    socket.heartbeat_timeout = SILENCE_S * 1000
    socket.connect(endpoint)


def await_admission(caller: str, dialled: Iterable[tuple[str, zmq.Socket[bytes]]]) -> None:
    """`dialled` pairs the name of each peer with the socket that leads there."""
    deadline_s = time.monotonic() + _CONNECT_S
    for peer, socket in dialled:
        if not socket.poll(max(0, int(1000 * (deadline_s - time.monotonic()))), zmq.POLLOUT):
            endpoint = socket.getsockopt_string(zmq.LAST_ENDPOINT)
            raise PeerLostError(f"{caller} could not connect to {peer} at {endpoint}")


def is_alive(socket: zmq.Socket[bytes]) -> bool:
    return bool(socket.poll(0, zmq.POLLOUT))


def lost(caller: str, peer: str, socket: zmq.Socket[bytes]) -> PeerLostError:
    node = urlsplit(socket.getsockopt_string(zmq.LAST_ENDPOINT)).hostname
    return PeerLostError(
        f"{peer} stopped answering {caller}:"
        f" its process, its node ({node}) or the network between them has failed"
    )
