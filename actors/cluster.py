"""Joining a Ray cluster that someone else runs."""

import math
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distributions, version
from pathlib import Path

from actors.connection import head_answers, joined, ray_is_running
from actors.errors import ClusterError

_WAIT_S = 600.0
_WORK_PER_CPU_S = 60
"""A node takes about this long to come, so less work than this is not worth waiting for a CPU."""
_PROBE_S = 4
_HTTP2_SETTINGS = b"\x04"
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes(3) + _HTTP2_SETTINGS + bytes(5)

_joined_as: list[str] = []
"""This holds the address as the caller wrote it. Ray keeps only what its name resolved to."""


@dataclass(frozen=True)
class Patience:
    """How long to wait for room on a cluster, and whom to tell of it."""

    wait_s: float | None = None
    note: Callable[[str], None] = lambda remark: None

    @property
    def insists(self) -> bool:
        """Whether to wait for CPUs even where no autoscaler is fetching them."""
        return self.wait_s is not None

    @property
    def limit_s(self) -> float:
        return _WAIT_S if self.wait_s is None else self.wait_s


def cpus_worth(work_s: float) -> int:
    """How many CPUs a cluster is asked to grow to, for so much work."""
    return max(1, math.ceil(work_s / _WORK_PER_CPU_S))


def refuse_both(local: bool, address: str | None) -> None:
    if local and address is not None:
        raise ClusterError("a local run cannot also use a Ray cluster")


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Be a driver of the cluster at `host:port`, or of the one that Ray finds for `auto`.

    Groups opened inside with the same address share the connection.
    """
    if ray_is_running():
        _require_same(address)
        yield
        return
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if address != "auto":
        _probe(address)
    _require_node(address)
    with ExitStack() as stack:
        try:
            stack.enter_context(joined(address, settings_for(address)))
        except Exception as error:
            raise _refusal(address, _reason(error)) from error
        _joined_as.append(address)
        stack.callback(_joined_as.clear)
        yield


def settings_for(address: str) -> dict[str, str]:
    """The variables with which to import Ray and to connect."""
    settings = {
        # The head is known to listen, so one try will do. Ray would make twenty.
        "RAY_gcs_server_port_wait_time_s": "1",
        # Under `uv run`, Ray would upload the working folder and install it again for each worker.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    }
    if address.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]"):
        # Ray would swap this for the address that routes to a public DNS server.
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    return settings


def free_cpus() -> int:
    """How many CPUs of the connected cluster nobody has reserved."""
    if not ray_is_running():
        raise ClusterError("this process has not joined a Ray cluster")
    if not head_answers():
        raise ClusterError("the head of the Ray cluster that this process joined has been lost")
    import ray

    return int(ray.available_resources().get("CPU", 0))


def _split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if "/" in host or not host or not (port.isdecimal() and 0 < int(port) < 2**16):
        raise ClusterError(f"a Ray address is `auto` or the head's HOST:PORT, not {address!r}")
    return host.strip("[]"), int(port)


def _probe(address: str) -> None:
    """See that something there speaks gRPC. Ray takes minutes to give up on anything else."""
    try:
        with socket.create_connection(_split(address), _PROBE_S) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                return
            connection.sendall(_HTTP2_PREFACE)
            with connection.makefile("rb") as answer:
                frame_type = answer.read(4)[3:]
    except (OSError, UnicodeError) as error:
        raise ClusterError(f"no Ray cluster answers at {address}: {error}") from None
    if frame_type != _HTTP2_SETTINGS:
        raise ClusterError(
            f"what answers at {address} is not a Ray head. Give the port that `ray start` prints,"
            " 6379 by default, and not the dashboard's."
        )


def _require_node(address: str) -> None:
    """Ray takes a minute to find that it has no node here, or none of a version that it knows."""
    if not Path("/proc/self/cmdline").exists():
        return
    versions, ours = _versions_of_own_nodes(), version("ray")
    if not versions and address == "auto":
        raise ClusterError("no Ray cluster runs on this machine; give its HOST:PORT")
    if not versions:
        raise _refusal(
            address,
            "this machine is not one of its nodes. Run on a node, or make it one with"
            f" `ray start --address {address}`.",
        )
    if not {ours, None} & {*versions}:
        raise _refusal(
            address,
            f"its node here runs Ray {versions[0]}, and this is Ray {ours}. Ray and Python must be"
            f" the cluster's, to the last digit, so run: pip install 'ray=={versions[0]}'",
        )


def _versions_of_own_nodes() -> list[str | None]:
    """For each raylet on this machine, the version of the package that holds it, if that shows."""
    versions = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            program = os.fsdecode(command.read_bytes().partition(b"\0")[0])
            if Path(program).name == "raylet":
                found = distributions(name="ray", path=[program.rpartition("/ray/core/")[0]])
                versions.append(next((each.version for each in found), None))
    return versions


def _refusal(address: str, reason: str) -> ClusterError:
    where = "on this machine" if address == "auto" else f"at {address}"
    return ClusterError(f"cannot join the Ray cluster {where}: {reason}")


def _reason(error: Exception) -> str:
    """Ray's own words, unless they say that versions differ: the cluster's first, then ours."""
    versions = re.findall(r"Ray: (\S+)\s+Python: (\S+)", str(error))
    if len(versions) != 2:
        return str(error) or f"Ray raised {type(error).__name__}"
    (ray, python), (our_ray, our_python) = versions
    remedy = f"run: pip install 'ray=={ray}'"
    if python != our_python:
        remedy = f"install Python {python}, and in it the twin and 'ray=={ray}'"
    return (
        f"it runs Ray {ray} on Python {python}, and this is Ray {our_ray} on Python {our_python}."
        f" Both must be the same, so {remedy}"
    )


def _require_same(address: str) -> None:
    import ray

    current = ray.get_runtime_context().gcs_address
    if address not in ("auto", *_joined_as) and _split(address) != _split(current):
        raise ClusterError(f"this process is a driver of the Ray at {current}, not {address}")
