"""Making this process a Ray driver for a while, and leaving it as it was."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


def ray_is_running() -> bool:
    ray = sys.modules.get("ray")
    return ray is not None and bool(ray.is_initialized())


@contextmanager
def connected(address: str, environment: Mapping[str, str]) -> Iterator[None]:
    """Connect to the Ray at `host:port`. `environment` replaces this process's while connecting."""
    with _environment(os.environ.copy()):
        import ray

    try:
        with _environment(environment), _no_route_lookup(), _sigterm_kept():
            _reload_settings()
            ray.init(
                address,
                job_config=_job_config(),
                log_to_driver=False,
                logging_level=logging.ERROR,
                _skip_env_hook=True,
            )
        yield
    finally:
        ray.shutdown()
        _reload_settings()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = os.environ.copy()
    _become(variables)
    try:
        yield
    finally:
        _become(before)


def _become(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables.items() - os.environ.items())


@contextmanager
def _no_route_lookup() -> Iterator[None]:
    """Keep Ray from swapping a loopback address for the one that routes to a public DNS server.

    Ray reads these two constants from the environment when it is imported, which the caller may
    have done already. The second would have it ship the working folder under `uv run`.
    """
    from ray._private import ray_constants as constants

    before = constants.ENABLE_RAY_CLUSTER, constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    constants.ENABLE_RAY_CLUSTER = constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER, constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before


@contextmanager
def _sigterm_kept() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _reload_settings() -> None:
    """Ray caches its settings and its token, and one process may meet several Rays in turn."""
    from ray import _raylet

    _raylet.Config.initialize("")
    _raylet.AuthenticationTokenLoader.instance().reset_cache()


def _job_config() -> Any:
    """Ray puts the working folder first on the workers' import path, unless the job is a client's.

    There, any `actors` or `numpy.py` of the user's would hide the real one.
    """
    from ray.job_config import JobConfig

    return JobConfig(_client_job=True)
