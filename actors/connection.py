"""Making this process a Ray driver for a while, by public means, and leaving it as it was."""

import atexit
import ctypes
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from typing import Any, TextIO

_HEAD_S = 1.5
"""The wait for the head is long enough for TCP to repeat a lost SYN."""

_silent_heads: set[str] = set()


def ray_is_running() -> bool:
    ray = sys.modules.get("ray")
    return ray is not None and bool(ray.is_initialized())


def probe_head(address: str) -> None:
    """Raises OSError unless the head at `host:port` takes a connection."""
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), _HEAD_S).close()


def head_answers() -> bool:
    """Whether it is safe to ask Ray for anything.

    A call to a lost head blocks for a minute, and one into a Ray that has been shut down would
    start a new one, with defaults.
    """
    if not ray_is_running():
        return False
    address = sys.modules["ray"].get_runtime_context().gcs_address
    if address in _silent_heads:
        return False
    try:
        probe_head(address)
    except ConnectionRefusedError:
        return False
    except OSError:
        _silent_heads.add(address)
        return False
    return True


def has_lost_a_head() -> bool:
    return bool(_silent_heads)


@contextmanager
def driving(connect: Callable[[], None]) -> Iterator[None]:
    """`connect` calls `ray.init`."""
    try:
        with _signals_held():
            connect()
        yield
    finally:
        if _silent_heads:
            _abandon()
        elif ray := sys.modules.get("ray"):
            ray.shutdown()


@contextmanager
def joined(address: str, settings: Mapping[str, str]) -> Iterator[None]:
    """Connect to a Ray that someone else started. `settings` are variables that Ray reads."""
    with environment({**os.environ, **settings}):
        import ray

    def init() -> None:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)

    def connect() -> None:
        # Ray puts the working folder on the workers' import path, where any `actors` or `numpy.py`
        # of the user's would hide the real one.
        with environment({**os.environ, **settings}), chdir("/"):
            _on_another_thread(init)

    with _without_notices() as output, driving(connect):
        try:
            yield
        finally:  # `ray.shutdown` prints the notices that it has held back as repeats.
            output.muted = threading.current_thread()


def _on_another_thread(work: Callable[[], None]) -> None:
    """On the main thread, `ray.init` would take SIGTERM for itself, and end halfway at one."""
    errors: list[BaseException] = []

    def attempt() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    if errors:
        raise errors[0]


class _OwnOutput:
    """Standard output, less what Ray's threads write to it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.muted: threading.Thread | None = None

    def write(self, text: str) -> int:
        thread = threading.current_thread()
        is_rays = thread is self.muted or thread.name.startswith("ray_")
        return len(text) if is_rays else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _without_notices() -> Iterator[_OwnOutput]:
    """Ray prints news of any node, whatever `log_to_driver` says. Our errors say what matters."""
    ours = _OwnOutput(stream := sys.stdout)
    sys.stdout = stream and ours
    try:
        yield ours
    finally:
        if sys.stdout is ours:
            sys.stdout = stream


def _abandon() -> None:
    """Never disconnect, which would wait minutes for the head.

    Ray's C++ exit handlers crash while it is connected, so a handler that runs before them leaves
    with the exit code, once Python has finished.
    """
    atexit.unregister(sys.modules["ray"].shutdown)
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Replaces this process's variables for a while."""
    before = os.environ.copy()
    _set_environment(variables)
    try:
        yield
    finally:
        _set_environment(before)


def _set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


@contextmanager
def _signals_held() -> Iterator[None]:
    """Defers signals, since an exception in `ray.init` leaves threads that abort the process."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    held: list[int] = []
    try:
        with ExitStack() as stack:
            for number in (signal.SIGINT, signal.SIGTERM):
                if on_main_thread and (handler := signal.getsignal(number)) is not None:
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: held.append(number))
            yield
    finally:
        if held:
            signal.raise_signal(held[0])
