"""A private Ray on this machine, which talks to loopback only and leaves nothing behind."""

import os
import secrets
import select
import shutil
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from actors.confinement import connected, require_confined
from actors.connection import ray_is_running
from actors.errors import ActorError, ClusterError

_START_S = 90
_STOP_S = 10
_LONGEST_FOLDER_BYTES = 50
"""Ray's unix sockets lie below the temporary folder, and their paths must fit in 103 bytes."""

_running = False
_started_early: list[tuple["Head", ExitStack]] = []


def is_running() -> bool:
    """Whether this process is the driver of an embedded Ray."""
    return _running and ray_is_running()


def embedded_ray() -> AbstractContextManager[None]:
    """Keep one embedded Ray for all groups opened inside. A Ray that already runs is left alone."""
    return running(2, lambda: None)


@contextmanager
def early_start(modules: Sequence[str]) -> Iterator[None]:
    """Start Ray now, with workers that import these modules, and keep it for all groups inside.

    Only the first group waits for it. One of these within another takes over that one's Ray.
    """
    with ExitStack() as stack:
        stack.callback(_started_early.clear)
        if _started_early:
            head, outer = _started_early.pop()
            _started_early.append((head, stack))
            stack.enter_context(outer.pop_all())
        elif not ray_is_running():
            with suppress(ActorError, ClusterError):  # The group tries again, and says why.
                _started_early.append((stack.enter_context(started_head(2, modules)), stack))
        yield


@contextmanager
def running(workers: int, meanwhile: Callable[[], None]) -> Iterator[None]:
    """Start Ray with so many idle workers, and do `meanwhile` while it starts."""
    if ray_is_running():
        meanwhile()
        yield
        return
    with ExitStack() as stack:
        if _started_early:
            head, keeper = _started_early.pop()
        else:
            head, keeper = stack.enter_context(started_head(workers)), stack
        meanwhile()
        try:
            keeper.enter_context(_driving(head))
        except Exception as error:
            raise ActorError(f"Ray would not start: {error}") from error
        yield


@contextmanager
def _driving(head: "Head") -> Iterator[None]:
    global _running
    with connected(head.wait_for_address, _environment(head.settings)):
        _running = True
        try:
            yield
        finally:
            _running = False


class Head:
    """The process that runs `actors/head.py`, and with it all of Ray."""

    def __init__(self, folder: Path, workers: int, modules: Sequence[str]) -> None:
        self.settings = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self._log = folder / "head.log"
        (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
        variables = {
            "HOME": str(folder),
            "PYTHONUSERBASE": site.getuserbase(),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        }
        script = Path(__file__).with_name("head.py")
        home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a user without one)
        with self._log.open("wb") as log:
            # In a session of its own, Ray gets no Ctrl-C: the driver decides what stops, and when.
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, folder, str(workers), home, *modules],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(self.settings | variables),
                start_new_session=True,
            )

    def wait_for_address(self) -> str:
        output = self._process.stdout
        assert output is not None
        if not select.select([output], [], [], _START_S)[0]:
            raise TimeoutError(f"it gave no sign of life in {_START_S} s")
        word, _, rest = output.readline().decode().strip().partition(" ")
        if word != "ready":
            raise RuntimeError(rest or self._last_log_line())
        return rest

    def _last_log_line(self) -> str:
        log = self._log.read_text(errors="replace").strip() if self._log.exists() else ""
        return log.rpartition("\n")[2] or f"its process ended with code {self._process.wait()}"

    def stop(self) -> None:
        with self._process as process:
            assert process.stdin is not None
            process.stdin.close()  # A head that is still starting notices this sooner.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_S)
            # If the head was killed or hangs, Ray's agents are still there, in its process group.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def started_head(workers: int, modules: Sequence[str] = ()) -> Iterator[Head]:
    require_confined()
    with ExitStack() as stack:
        try:
            folder = _make_folder()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            head = Head(folder, workers, modules)
        except OSError as error:
            raise ActorError(f"Ray would not start: {error}") from error
        stack.callback(head.stop)
        yield head


def _make_folder() -> Path:
    parent = tempfile.gettempdir()
    fits = len(os.fsencode(parent)) <= _LONGEST_FOLDER_BYTES
    return Path(tempfile.mkdtemp(prefix="twin-ray-", dir=parent if fits else "/tmp"))


def _environment(settings: dict[str, str]) -> dict[str, str]:
    """The caller's variables, without those that were meant for another Ray."""
    return {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | settings
