"""The words of a packet's record: where each lies, what it is called, and what it may hold."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from actors.packing import LANE, SECTIONS, SLACK_BYTES, WORD, Table
from actors.shard import Wire

Place = tuple[int, int]
"""A word's offset and width in the record, in bytes."""


class RowFormat:
    """The tables that drive `actors.packing` for one wire."""

    def __init__(self, wire: Wire) -> None:
        places = _places(wire.dtype)
        names = _names_by_word(places)
        self.fields = ["|".join(aliases) for aliases in names.values()]
        if unknown := wire.bounds.keys() - places.keys():
            raise ValueError(f"there is a bound for {min(unknown)}, but no such field")
        self.words: Table = np.array(
            [(*place, *_bounds(wire, place, aliases), 0) for place, aliases in names.items()], WORD
        )
        self.lanes: Table = np.zeros(1 + wire.dtype.itemsize // 8, LANE)
        self.kind_at, self.second_kind = 0, 256
        if wire.second_kind:
            name, self.second_kind = wire.second_kind
            self.kind_at, width_bytes = places[name]
            if width_bytes != 1:
                raise ValueError(f"the field {name} must be one byte, to tell kinds apart")
        self._wire = wire
        self._row_bytes = 3 + sum(1 + width_bytes for _, width_bytes in names)

    def most_bytes(self, count: int) -> int:
        """The room that the sections of so many packets can need."""
        return 1 + SECTIONS * (12 + 10 * len(self.words)) + count * self._row_bytes + SLACK_BYTES

    def refusal_reason(self, packets: NDArray[Any]) -> str:
        """Say, slowly, which bound these packets break."""
        return next(
            f"packet {packet} has {name} {value}, outside {lowest} to {highest}"
            for name, (lowest, highest) in self._wire.bounds.items()
            for packet, value in enumerate(packets[name].tolist())
            if not lowest <= value <= highest
        )


def _places(dtype: np.dtype[Any]) -> dict[str, Place]:
    if not dtype.names or not dtype.fields or dtype.itemsize % 8:
        raise ValueError(f"a packet must be a record of a multiple of 8 bytes, not {dtype}")
    places = {}
    for name in dtype.names:
        kind, offset = dtype.fields[name][:2]
        if kind.kind != "u" or not kind.str.startswith(("<", "|")) or offset % kind.itemsize:
            raise ValueError(f"the field {name} must be an aligned little-endian unsigned integer")
        places[name] = (offset, kind.itemsize)
    return places


def _names_by_word(places: dict[str, Place]) -> dict[Place, list[str]]:
    """The words in the order of the record, each with all of its names."""
    names: dict[Place, list[str]] = {}
    end = 0
    for name, place in sorted(places.items(), key=lambda item: item[1]):
        if place not in names and place[0] < end:
            raise ValueError(f"the field {name} overlaps a field of another offset or width")
        names.setdefault(place, []).append(name)
        end = sum(place)
    return names


def _bounds(wire: Wire, place: Place, aliases: list[str]) -> tuple[int, int]:
    """The values that all of a word's names allow: from 1 to 0, if there are none."""
    given = [wire.bounds[name] for name in aliases if name in wire.bounds]
    lows, highs = zip((0, 256 ** place[1] - 1), *given, strict=True)
    lowest, highest = int(max(lows)), int(min(highs))
    return (lowest, highest) if lowest <= highest else (1, 0)
