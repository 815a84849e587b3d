"""Connecting to the embedded Ray. Keeping that on loopback takes private parts of Ray."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

from actors.connection import driving, environment, has_lost_a_head
from actors.errors import ClusterError

CONFINED = ("2.61",)
"""The minor versions of Ray on which tests/actors has shown that nothing leaves loopback."""


def require_confined() -> None:
    installed = version("ray")
    if ".".join(installed.split(".")[:2]) not in CONFINED:
        raise ClusterError(
            f"the twin cannot keep a private Ray {installed} from contacting other hosts. Give "
            f"--local or --ray ADDRESS, or run: pip install 'ray=={CONFINED[-1]}.*'"
        )


@contextmanager
def connected(wait_for_address: Callable[[], str], variables: Mapping[str, str]) -> Iterator[None]:
    """Connect to a Ray once it has an address. `variables` replace this process's meanwhile."""
    with environment(os.environ.copy()):
        import ray
        from ray.job_config import JobConfig
    address = wait_for_address()

    def connect() -> None:
        with environment(variables), _ray_patched():
            _reload_settings()
            ray.init(
                address,
                # For a client's job, Ray keeps the working folder off the workers' import path.
                job_config=JobConfig(_client_job=True),
                log_to_driver=False,
                logging_level=logging.ERROR,
                _skip_env_hook=True,
            )

    try:
        with driving(connect):
            yield
    finally:
        if not has_lost_a_head():
            _reload_settings()


@contextmanager
def _ray_patched() -> Iterator[None]:
    """Change what `ray.init` has no argument for, even if the caller has already imported Ray."""
    from ray._private import ray_constants, utils, worker

    changes = [
        # Ray would swap a loopback address for the one that routes to a public DNS server.
        (ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Under `uv run`, it would upload the working folder and install it again for each worker.
        (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # It would take SIGTERM for itself, twice over.
        (ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
        (utils, "set_sigterm_handler", lambda _: None),
        # It would print the raylet's notices on standard output. ActorError says what matters.
        (worker, "listen_error_messages", lambda *_: None),
    ]
    with ExitStack() as stack:
        for module, name, value in changes:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        yield


def _reload_settings() -> None:
    """Clears the settings and token that Ray caches, since a process may meet several Rays."""
    native = importlib.import_module("ray._raylet")
    native.Config.initialize("")
    native.AuthenticationTokenLoader.instance().reset_cache()
