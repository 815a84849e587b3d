"""Where the shards of a run are hosted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """With nothing set: NIC actors and switch actors on an embedded Ray."""

    local: bool = False
    """Host the shards in this process: one, unless the counts below are given too."""
    nic_actors: int | None = None
    switch_actors: int | None = None
    mixed_actors: int | None = None
    ray_address: str | None = None

    @property
    def has_counts(self) -> bool:
        return (self.nic_actors, self.switch_actors, self.mixed_actors) != (None, None, None)
