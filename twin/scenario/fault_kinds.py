"""The kinds of fault, which the schema, the timeline, the driver and the report all read.

A new kind with a known effect is one more subclass of `Fault` here.
"""

from typing import Annotated, ClassVar, Literal

from twin.scenario.clock import AT
from twin.scenario.kinds import Kinds
from twin.scenario.model import SettingsModel
from twin.scenario.notation import Notation, Reading, fraction, integer, number, shown, time

Effect = Literal["down", "blackhole", "loss", "slow", "deny", "shun", "withdraw"]
"""What the engines do to elements. The first five are open to faults."""
ROUTING_EFFECTS = ("shun", "withdraw")
"""How routing follows lost carrier: the link's own switches drop it, and the whole fabric does."""
FaultKind = str
"""A key of `FAULT_KINDS`."""
Direction = Literal["both", "in", "out"]


def _read_targets(value: object, reading: Reading | None) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError("is empty; name at least one target")
    for item in items:
        if type(item) not in (str, int):
            raise ValueError(f"{shown(item)} is not a target like nic7 or p0-t1-3")
    return tuple(str(item).strip() for item in items)


_NAME = {"type": ["string", "integer"]}
TARGETS = Notation(
    _read_targets,
    {"type": ["string", "integer", "array"], "items": _NAME, "minItems": 1},
    lambda targets: targets[0] if len(targets) == 1 else list(targets),
)


class Fault(SettingsModel):
    """Something that goes wrong, at a time and for a time."""

    effect: ClassVar[Effect]
    takes: ClassVar[Literal["any", "network", "switches"]]
    """Its targets: `network` is anything but a GPU, and `switches` includes planes."""
    noun: ClassVar[str]
    """The report says "the NOUN of nic7"."""
    verb: ClassVar[str]
    """An event says "nic7 VERB". `{percent}` stands for `value`."""

    kind: str
    target: Annotated[tuple[str, ...], TARGETS]
    """What it hits: a name such as nic7 or `nic*/p2`, or a list."""
    at_ps: Annotated[int | None, AT] = None
    """When it begins: a time into the run, or a clock time. By default before the run."""
    for_ps: Annotated[int | None, time(1)] = None
    """How long each occurrence lasts. By default for ever."""
    stagger_ps: Annotated[int | None, time()] = None
    """Hits the targets one after another, this far apart."""
    per_minute: Annotated[float | None, number(1e-6, 6e7)] = None
    """From `at` on, hits one random target at a time, as a Poisson process with this mean. Not with
    `stagger`."""

    @property
    def value(self) -> float:
        """The size of its effect: the rate of a `loss` or the factor of a `slow`."""
        return 0.0

    @property
    def affected_direction(self) -> Direction:
        return "both"

    @property
    def silence_ps(self) -> int:
        """How long the target forwards nothing before it loses carrier."""
        return 0

    @property
    def repeats(self) -> int:
        """How many times it hits each target."""
        return 1

    @property
    def period_ps(self) -> int:
        """The time between the starts of its repeats, or 0 for a kind that has none."""
        return 0

    def last_start_ps(self, targets: int) -> int:
        """When its last occurrence begins, unless they come at random."""
        staggered_ps = (self.stagger_ps or 0) * (targets - 1)
        return (self.at_ps or 0) + staggered_ps + self.period_ps * (self.repeats - 1)


class _Directed(SettingsModel):
    direction: Direction = "both"
    """The packets affected. `in` are those that enter the target or, on a link, travel towards the
    end named first."""

    @property
    def affected_direction(self) -> Direction:
        return self.direction


class DownFault(Fault):
    """The target loses carrier, and the devices at both ends notice."""

    kind: Literal["down"] = "down"
    effect, takes, noun, verb = "down", "any", "outage", "goes down"


class RebootFault(Fault):
    """A switch or a plane goes down, and loses its queues."""

    kind: Literal["reboot"] = "reboot"
    effect, takes, noun, verb = "down", "switches", "reboot", "reboots"
    silent_for_ps: Annotated[int | None, time()] = None
    """The first part of `for`, in which the switch forwards nothing but keeps its carrier."""

    @property
    def silence_ps(self) -> int:
        return self.silent_for_ps or 0


class FlapFault(Fault):
    """The target goes down and comes back, several times."""

    kind: Literal["flap"] = "flap"
    effect, takes, noun, verb = "down", "any", "flap", "flaps"
    for_ps: Annotated[int, time(1)]
    """How long each flap lasts."""
    every_ps: Annotated[int, time(1)]
    """The time from the start of one flap to the start of the next."""
    times: Annotated[int, integer(1, 10**12)]
    """The number of flaps."""

    @property
    def repeats(self) -> int:
        return self.times

    @property
    def period_ps(self) -> int:
        return self.every_ps


class BlackholeFault(_Directed, Fault):
    """Packets vanish while the carrier stays up. Not for GPUs."""

    kind: Literal["blackhole"] = "blackhole"
    effect, takes, noun, verb = "blackhole", "network", "blackhole", "silently stops forwarding"


class LossFault(_Directed, Fault):
    """Packets are dropped at random. Not for GPUs."""

    kind: Literal["loss"] = "loss"
    effect, takes, noun, verb = "loss", "network", "packet loss", "loses {percent} of its packets"
    rate: Annotated[float, fraction()]
    """The chance that a packet is lost, such as 1%."""

    @property
    def value(self) -> float:
        return self.rate


class SlowFault(Fault):
    """The compute of a GPU, a host or a node runs slower, or the links of anything else."""

    kind: Literal["slow"] = "slow"
    effect, takes, noun, verb = "slow", "any", "slowdown", "slows to {percent} of its speed"
    factor: Annotated[float, fraction(0.0001)]
    """The share of its speed that the target keeps, from 0.01%."""

    @property
    def value(self) -> float:
        return self.factor


class DrainFault(Fault):
    """Paths through the target are denied, and no packet is lost. Not for GPUs."""

    kind: Literal["drain"] = "drain"
    effect, takes, noun, verb = "deny", "network", "drain", "is drained"


FAULT_KINDS = Kinds[Fault](*Fault.__subclasses__())
