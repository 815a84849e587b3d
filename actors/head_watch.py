"""Noticing that a cluster's head has gone, while actors on other nodes still work."""

import time
from collections.abc import Callable

from actors.connection import probe_head
from actors.errors import ActorError

_EVERY_S = 4
_GONE_S = 20
"""A head may blink or restart. After a minute without it, Ray ends the driver with no clean-up."""


class HeadWatch:
    """Asks the head at `host:port` for a connection now and then."""

    def __init__(self, address: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._address, self._clock = address, clock
        self._due_s = clock() + _EVERY_S
        self._missed_s: float | None = None

    @classmethod
    def of_joined_ray(cls) -> "HeadWatch":
        import ray

        return cls(ray.get_runtime_context().gcs_address)

    def check(self) -> None:
        """Costs nothing until a look is due."""
        if (now_s := self._clock()) < self._due_s:
            return
        self._due_s = now_s + _EVERY_S
        try:
            probe_head(self._address)
            self._missed_s = None
        except OSError:
            self._missed_s = now_s if self._missed_s is None else self._missed_s
            if now_s - self._missed_s >= _GONE_S:
                raise ActorError("the head of the Ray cluster has been lost") from None
