"""The HTTP server behind /metrics."""

import errno
import socket
import sys
import threading
from dataclasses import dataclass
from socketserver import TCPServer, ThreadingMixIn
from typing import Any, Self
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

from twin.telemetry.errors import OptionError

LOOPBACK = "127.0.0.1"
DEFAULT_PORT = 19464
"""The port that grafana/prometheus.yml scrapes."""


@dataclass(frozen=True)
class Endpoint:
    host: str = LOOPBACK
    port: int = DEFAULT_PORT
    """0 takes any free port."""
    or_any_port: bool = False
    """Take a free port if this one is busy."""


class MetricsServer:
    """Listens from its construction, and answers from `registry` while it is entered."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.registry = CollectorRegistry()
        self._server = _listen(endpoint)
        self._server.set_app(make_wsgi_app(self.registry))
        self.port = self._server.server_port
        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        self.url = f"http://{host}:{self.port}/metrics"

    def __enter__(self) -> Self:
        threading.Thread(
            target=self._server.serve_forever, args=(0.05,), name="twin-metrics", daemon=True
        ).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Handler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not worth a line on the user's terminal."""


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # The standard server looks up its own name here, which can send a query to DNS.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A scraper may hang up at any time.
            super().handle_error(request, client_address)


def _listen(endpoint: Endpoint) -> _Server:
    host, port = endpoint.host, endpoint.port
    if not 0 <= port <= 65535:
        raise OptionError(f"the metrics port must be from 0 to 65535, not {port}")
    if not host:  # To a socket, that means every interface.
        raise OptionError(f"the metrics host is empty; give an address such as {LOOPBACK}")
    try:
        return _Server(host, port)
    except (OSError, TypeError) as error:  # A host that cannot be encoded is a TypeError.
        if endpoint.or_any_port and getattr(error, "errno", None) == errno.EADDRINUSE:
            return _listen(Endpoint(host, 0))
        reason = getattr(error, "strerror", None) or error
        raise OptionError(f"cannot serve metrics on {host}, port {port}: {reason}") from error
