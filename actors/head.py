"""The script that runs an embedded Ray: `head.py FOLDER WORKERS HOME [MODULE...]`.

It answers with one line, `ready ADDRESS` or `failed REASON`. On SIGTERM, or when its input closes
because the driver has died, it kills every process of Ray's and removes the folder.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import sys
import threading
import time
from typing import Any

_OBJECT_STORE_BYTES = 256 * 2**20
_PR_SET_CHILD_SUBREAPER = 36
_HANDLER_S = 0.1
_SYSTEM_CONFIG: dict[str, Any] = {
    # Ray would run the actors at nice 15, behind everything else on the machine.
    "worker_niceness": 0,
    "enable_metrics_collection": False,
}


def _start_ray(folder: str, workers: int, home: str, modules: list[str]) -> Any:
    """What `ray.init` would start, less the autoscaler, the log monitor and the API server."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, **_: Any) -> None:
            """Even without a dashboard, this is the process that asks for cloud metadata."""

    system_config: Any = _SYSTEM_CONFIG | {"preload_python_modules": modules}
    settings = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=workers,
        num_gpus=0,
        # Ray asks Google's metadata server about any TPU that it finds.
        resources={"TPU": 0},
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        temp_dir=folder,
        session_name="session",
        # Workers need the real home, which holds the cache of compiled kernels.
        env_vars={"HOME": home},
        _system_config=system_config,
    )
    return QuietNode(settings, head=True, shutdown_at_exit=False, ray_init_cluster=True)


def _adopt_orphans() -> None:
    """Keeps the workers of a dead raylet as descendants of this process, so they can be killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _watch_driver(main_thread: int) -> None:
    while os.read(0, 1):
        pass
    signal.pthread_kill(main_thread, signal.SIGTERM)
    # While Ray starts, the main thread spends seconds in calls that no signal interrupts.
    time.sleep(_HANDLER_S)
    _clean_up()


def _kill_descendants() -> None:
    psutil = sys.modules.get("psutil")  # Ray brings it. Without Ray, nothing has been started.
    while psutil and (descendants := psutil.Process().children(recursive=True)):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in descendants:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(process.pid, 0)


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _clean_up()


def _clean_up() -> None:
    try:
        _kill_descendants()
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
        os._exit(0)


def main() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, _leave)
    _adopt_orphans()
    threading.Thread(target=_watch_driver, args=(threading.get_ident(),), daemon=True).start()
    try:
        node = _start_ray(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4:])
        line = f"ready {node.gcs_address}"
    except Exception as error:
        line = " ".join(f"failed {type(error).__name__}: {error}".split())
    with contextlib.suppress(BrokenPipeError):
        print(line, file=answer, flush=True)
    while True:
        time.sleep(1)


if __name__ == "__main__":
    main()
