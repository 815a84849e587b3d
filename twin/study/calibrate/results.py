"""What each part of a calibration hands to the whole."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from twin.units import SIZE, format_size


class FittedKey(NamedTuple):
    value: object
    """As a file has it. None removes the key."""
    evidence: str
    remarks: tuple[str, ...] = ()
    """For a list, the evidence of each item."""


class Finding(NamedTuple):
    """Measurements that fit no healthy cluster of the scenario's kind."""

    suggests: str
    """The likeliest cause, in a word or two."""
    text: str


class Point(NamedTuple):
    x: float
    """A size in bytes, or a step's number."""
    measured_s: float
    simulated_s: float
    role: str
    """`fitted`, `held out` or `left out`."""

    @property
    def error(self) -> float:
        return self.simulated_s / self.measured_s - 1


class Curve(NamedTuple):
    """A series of measurements, beside what the written scenario gives for them."""

    title: str
    x_name: str
    sources: tuple[str, ...]
    points: list[Point]
    errors: list[float]
    """Of what was held out."""
    errors_before: list[float]
    """The same for the scenario as it was given."""
    is_healthy: bool = True

    @property
    def error(self) -> float | None:
        return mean_error(self.errors)


def mean_error(errors: list[float]) -> float | None:
    return fmean(map(abs, errors)) if errors else None


@dataclass
class Outcome:
    keys: dict[str, FittedKey] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def notes_of(left_out: Iterable[tuple[str, str]]) -> list[str]:
    """A note for each reason why sources were left out."""
    sources: dict[str, list[str]] = {}
    for source, reason in left_out:
        sources.setdefault(reason, []).append(source)
    return [f"Left out of {listed(names)}: {reason}." for reason, names in sources.items()]


def size_text(size_bytes: int) -> str:
    """nccl-tests' sizes are powers of two, or nearly."""
    return SIZE.write(size_bytes) if size_bytes.bit_count() == 1 else format_size(size_bytes)
