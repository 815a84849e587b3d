"""Follows the cables of a DCIM through its patch panels, from one interface to another."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from twin.io.device_names import numbers_in
from twin.io.files import InputFile

_FACE = re.compile(r"(?i)front|rear")
_NO_DATA = re.compile(r"(?i)power|console|circuit")

Port = tuple[str, str]


class CableRow(NamedTuple):
    """A cable as the table spells it. One of its two ports may be empty."""

    line: int
    device: str
    port: str
    peer_device: str
    peer_port: str
    rate: str


def through_panels(
    file: InputFile, rows: Sequence[CableRow], kinds: Sequence[tuple[str, str]]
) -> Iterator[CableRow]:
    """Takes the kinds of each row's two ports, such as `dcim.frontport`, or else goes by names.

    A front port is joined to the rear port of its number. Where a panel has one rear port for all,
    it is joined to the front port of its number at the other end of that trunk.
    """
    words = set(map(itemgetter(2), rows)).union(map(itemgetter(4), rows), *set(kinds))
    if not any(_FACE.search(word) or _NO_DATA.search(word) for word in words):
        yield from rows
        return
    faces: dict[Port, str] = {}
    peers: dict[Port, Port] = {}
    panels: defaultdict[Port, dict[tuple[int, ...], str]] = defaultdict(dict)
    data = [(row, own) for row, own in zip(rows, kinds, strict=True) if carries_data(own)]
    for row, own in data:
        near, far = row[1:3], row[3:5]
        peers[near], peers[far] = far, near
        for (device, port), kind in zip((near, far), own, strict=True):
            if face := _FACE.search(kind or port):
                faces[device, port] = face[0].lower()
                panels[device, face[0].lower()][tuple(numbers_in(port))] = port
    for row, _ in data:
        start, end = sorted((row[1:3], row[3:5]), key=faces.__contains__)
        positions, passed = list[tuple[int, ...]](), set[Port]()
        while start not in faces and end in faces and end not in passed:
            passed.add(end)
            number, is_front = tuple(numbers_in(end[1])), faces[end] == "front"
            others = panels[end[0], "rear" if is_front else "front"]
            is_trunk = len(panels[end[0], "rear"]) == 1
            if is_trunk and is_front:
                positions.append(number)
                number = next(iter(others))
            elif is_trunk and positions:
                number = positions.pop()
            if len(others) == 1 == len(panels[end[0], faces[end]]):
                number = next(iter(others))
            if number not in others and not (is_front and others):
                break  # Nothing is plugged in on the other face.
            if number not in others:
                raise file.refusal(
                    f"the cable from {' '.join(start)} is lost in the patch panel {end[0]}; export "
                    "NetBox's interface connections, which it has traced",
                    row.line,
                )
            end = peers[end[0], others[number]]
        if start not in faces and end not in faces:
            yield CableRow(row.line, *start, *end, row.rate)


def carries_data(kinds: tuple[str, str]) -> bool:
    return not any(map(_NO_DATA.search, kinds))
