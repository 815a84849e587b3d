"""A connection from the driver to each actor that carries nothing, and whose end tells both.

Ray is slow to notice a silent node, and cannot end an actor without its head.
"""

import os
import threading
import time
from collections.abc import Sequence

import zmq

from actors import links

_DRIVER = -1
_CHECK_S = 0.5
_GRACE_S = 1.0
"""Time for Ray to end the actor first, so that an ordinary stop is not logged as a crash."""


def offer(index: int, secret: bytes, host: str) -> str:
    """Listen for the driver, and end this process once the driver has come and gone."""
    line = links.new_context().socket(zmq.DEALER)
    # TCP's probes rather than heartbeats: the kernel answers them for a driver under Ctrl-Z.
    line.tcp_keepalive = line.tcp_keepalive_idle = line.tcp_keepalive_intvl = 1
    line.tcp_maxrt = 2 * links.SILENCE_S * 1000
    line.tcp_keepalive_cnt = 2 * links.SILENCE_S
    endpoint = links.listen(line, host, secret, index, [_DRIVER])
    threading.Thread(target=_exit_with_driver, args=(line,), daemon=True).start()
    return endpoint


def _exit_with_driver(line: zmq.Socket[bytes]) -> None:
    line.poll(None, zmq.POLLOUT)
    while links.is_alive(line):
        time.sleep(_CHECK_S)
    time.sleep(_GRACE_S)
    os._exit(1)


class Lifelines:
    """The driver's ends."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._context = links.new_context()
        self._lines: dict[str, zmq.Socket[bytes]] = {}

    def connect(self, endpoints: Sequence[str], secret: bytes) -> None:
        for index, (name, endpoint) in enumerate(zip(self._names, endpoints, strict=True)):
            line = self._lines[name] = self._context.socket(zmq.DEALER)
            links.dial(line, endpoint, secret, _DRIVER, index)
        links.await_admission("the driver", self._lines.items())

    def check(self) -> None:
        for name, line in self._lines.items():
            if not links.is_alive(line):
                raise links.lost("the driver", name, line)

    def close(self) -> None:
        self._context.destroy()
