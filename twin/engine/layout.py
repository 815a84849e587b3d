"""Where the shards of a run are hosted."""

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Self

from actors import early_start


@dataclass(frozen=True)
class Layout:
    """The actors of a run. By default they fit the work and the CPUs, on an embedded Ray."""

    local: bool = False
    """Host the shards in this process: one, unless the counts below are given too."""
    nic_actors: int | None = None
    switch_actors: int | None = None
    mixed_actors: int | None = None
    ray_address: str | None = None
    ray_wait_s: float | None = field(default=None, compare=False)
    """How long to wait for room on that cluster, if the user has said."""

    @classmethod
    def with_roles(cls, roles: Iterable[str]) -> Self:
        counts = Counter(roles)
        return cls(False, counts.get("nic"), counts.get("switch"), counts.get("mixed"))

    @property
    def has_counts(self) -> bool:
        return (self.nic_actors, self.switch_actors, self.mixed_actors) != (None, None, None)

    def starting_ray(self) -> AbstractContextManager[None]:
        """If Ray is to be embedded, it starts now, and its workers import the engine meanwhile."""
        if self.local or self.ray_address is not None:
            return nullcontext()
        return early_start(["actors.host", "actors.exchange", "twin.engine.packet.shard"])
