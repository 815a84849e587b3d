"""What the readers find in users' files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.scenario import Scenario

Floats = NDArray[np.float64]
Load = Callable[[Mapping[str, object]], Scenario]
"""The scenario that the evidence is held against, with these keys set."""
HEALTHY = {"faults": None, "around_faults": None, "expect": None, "workload.steps": 1}
"""These keys leave only the faults of the wiring file, which the measured cluster had too."""


@dataclass(frozen=True, eq=False)
class Sweep:
    """One run of nccl-tests: a collective at several sizes."""

    source: str
    op: str
    ranks: range
    """The numbers of ranks that the file allows. There are several if its header was cut."""
    times_s: Mapping[int, float]
    """By size."""
    hosts: tuple[str, ...] = ()
    """Empty unless the file names them all."""
    ranks_per_host: int | None = None
    gpu: str | None = None
    gpus_per_node: int | None = None


@dataclass(frozen=True)
class StepLog:
    source: str
    numbers: Floats
    """Of the last step in each point."""
    durations_s: Floats
    averaged: int = 1
    """How many steps each point is the mean of."""
    job: Mapping[str, int | str] = field(default_factory=dict)
    """The keys of the workload that the log states."""
    model: Mapping[str, int] = field(default_factory=dict)
    """What it states of `layers`, `hidden size` and `experts`."""
    gpu: str | None = None
    gpus: int | None = None
    tokens_per_gpu: float | None = None
    """In one step, if the log shows it."""
    is_per_token: bool = False
    """Whether the durations are for one token on one GPU, since the log has only rates."""
    has_unit: bool = True
    stamps: tuple[str | None, ...] = ()
    """The date and time of each point's line, as a log has them."""


@dataclass(frozen=True)
class NcclLog:
    source: str
    environment: Mapping[str, str]
    """The variables that NCCL says were set."""
    channels: Mapping[int, int]
    """By the ranks of a communicator."""
    lacks_nvls: bool
    uses_sockets: bool
    without_gpudirect: tuple[str, ...]
    """The hosts whose traffic goes through the CPU's memory."""


class CallTimes(NamedTuple):
    total_s: float = 0
    hidden_s: float = 0
    """The part in which compute ran too."""


class ProfiledStep(NamedTuple):
    number: int | None
    duration_s: float
    compute_s: float
    """The time in which a kernel other than NCCL's ran."""
    calls: Mapping[tuple[str, int | None], CallTimes]
    """By op and the size of its group."""


@dataclass(frozen=True)
class Profile:
    """One rank's profiler trace."""

    source: str
    rank: int | None
    gpus: int | None
    steps: tuple[ProfiledStep, ...]


@dataclass
class Evidence:
    sweeps: list[Sweep] = field(default_factory=list)
    step_logs: list[StepLog] = field(default_factory=list)
    nccl_logs: list[NcclLog] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """Each source that cannot be used, and why."""

    def add(self, other: "Evidence") -> None:
        for each in fields(self):
            getattr(self, each.name).extend(getattr(other, each.name))

    def __bool__(self) -> bool:
        return bool(self.sweeps or self.step_logs or self.nccl_logs or self.profiles)
