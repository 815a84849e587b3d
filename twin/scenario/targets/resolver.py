"""Resolves targets through the user's own `names`, which may nest, and through hostlists."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from twin.io.hostlists import expand_hostlist, is_hostlist
from twin.scenario.targets.built_in import (
    TWINS_OWN,
    is_built_in,
    is_labelled,
    scattered_hosts,
    select,
    unknown_target,
    unshadowed,
)
from twin.scenario.targets.patterns import Pattern, is_pattern, split_name
from twin.topology.interface import Topology
from twin.topology.selections import Part

Names = Mapping[str, tuple[str, ...]]

_MOST_GUESSES = 50
_MOST_REPEATS = 2 * 10**6
"""Of the items of `names`, over all the different targets of a scenario's faults."""
_MOST_UNNAMED_LEVELS = 32
"""Of patterns and hostlists within each other."""


def expand(text: str, names: Names, topology: Topology | None = None) -> list[str]:
    """The built-in names behind a target, which may be one of the user's own."""
    return Resolver(names, topology).expand(text)


class Resolver:
    """Resolves each target once, however many faults and names have it."""

    def __init__(self, names: Names, topology: Topology | None) -> None:
        self.names, self.topology = names, topology
        self._labels = topology.labels if topology else None
        self._parts: dict[str, tuple[Part, ...]] = {}
        self._guesses = _MOST_GUESSES
        self._opened: set[str] = set()
        self._repeats = 0

    @cached_property
    def patterns(self) -> list[Pattern]:
        return [Pattern(name, self.names[name]) for name in self.names if is_pattern(name)]

    def members(self, text: str) -> tuple[str, ...] | None:
        """What a text stands for, one level down, or None if `select` is to read it."""
        if text in self.names:
            return self.names[text]
        if is_hostlist(text):
            return self.listed(text)
        if text.startswith(TWINS_OWN):
            return None
        is_device = "/" not in re.split("[: ]", text)[0]
        if is_device and self.patterns and not is_labelled(text, self._labels):
            for pattern in self.patterns:
                if targets := pattern.targets_of(split_name(text)):
                    return tuple(map(self._literal, targets))
        if "/" in text:
            return self._joined(text)
        if "*" in text and self._labels and is_labelled(text, self._labels):
            return scattered_hosts(text, self._labels)
        if "*" in text and not is_built_in(text):
            glob = re.compile("[^:/ ]*".join(map(re.escape, re.split(r"\*+", text, maxsplit=4))))
            matches = filter(glob.fullmatch, self.names)
            return tuple(name for name in matches if not is_pattern(name)) or None
        return None

    def listed(self, text: str) -> tuple[str, ...]:
        """The items of a hostlist. Any other target is its own one item."""
        if text in self.names or not is_hostlist(text):
            return (text,)
        return tuple(expand_hostlist(text)) or ("",)

    def unshadowed(self, name: str) -> str:
        """A spelling of an element's name that none of the user's names or patterns takes."""
        name = unshadowed(name, self.names)
        return TWINS_OWN + name if is_built_in(name) and self.members(name) else name

    def walk(self, text: str, seen: set[str]) -> Iterator[tuple[str, tuple[str, ...] | None]]:
        """Each item behind a target that is new to `seen`, depth first, with its members.

        A name is opened only the first time, so this is linear in the size of `names`.
        """
        path: dict[str, None] = {}
        pending = [iter((text,))]
        while pending:
            item = next(pending[-1], None)
            if item is None:
                pending.pop()
                if path:
                    path.popitem()
            elif item in path:
                raise ValueError(f"{item} contains itself: {' -> '.join((*path, item))}")
            elif len(path) > len(self.names) + _MOST_UNNAMED_LEVELS or len(seen) > _MOST_REPEATS:
                raise ValueError(f"{text} leads to new names without end, such as {item}")
            elif item not in seen:
                seen.add(item)
                yield item, (members := self.members(item))
                if members is not None:
                    path[item] = None
                    pending.append(iter(members))

    def expand(self, text: str) -> list[str]:
        items = (self._known(item) for item, members in self.walk(text, set()) if members is None)
        return list(dict.fromkeys(map(self._plain, items)))

    def parts(self, text: str) -> tuple[Part, ...]:
        """What a target selects. It is empty without a fabric, where only its form is checked."""
        if text not in self._parts:
            if self.members(text) is None:
                self._known(text)
                parts = (select(text, self.topology),) if self.topology else tuple[Part, ...]()
            else:
                parts = tuple(part for item in self._items(text) for part in self.parts(item))
            self._parts[text] = parts
        return self._parts[text]

    def _literal(self, target: str) -> str:
        """A pattern's target is no name of the user's, or `node{n}: node{n-1}` would never end."""
        is_own = is_built_in(target) and not is_labelled(target, self._labels)
        return TWINS_OWN + target.removeprefix(TWINS_OWN) if is_own else target

    def _plain(self, item: str) -> str:
        bare = item.removeprefix(TWINS_OWN)
        return item if is_labelled(bare, self._labels) else bare

    def _joined(self, text: str) -> tuple[str] | None:
        """Spells out the user's names in `leaf01/spine02` or `srv1101/gpu2`."""
        body, colon, suffix = text.partition(":")
        ends = [end.strip() for end in body.split("/")]
        is_within = bool(re.fullmatch(r"(gpu|nic|p)([0-9]+|\*)", ends[-1]))
        if len(ends) < 2 or not any(map(self.members, ends[: 1 if is_within else 2])):
            return None
        for index, end in enumerate(ends[: 1 if is_within else 2]):
            items = [item for item, members in self._walk_of_end(end) if members is None]
            if len(items) > 1 or "/" in items[0]:
                raise ValueError(f"{end} must be one device, to be a part of {text}")
            ends[index] = self._plain(items[0])
        return (self._literal("/".join(ends) + colon + suffix),)

    def _walk_of_end(self, end: str) -> Iterator[tuple[str, tuple[str, ...] | None]]:
        """Stops at an item with a slash, since opening it might lead back to the same end."""
        for item, members in self.walk(end, set()):
            if inner := [each for each in members or () if "/" in each]:
                yield inner[0], None
                return
            yield item, members

    def _items(self, name: str) -> Iterator[str]:
        if self._repeats > _MOST_REPEATS:
            raise ValueError(
                f"the faults' names overlap in more than {_MOST_REPEATS:,} items; nest them less"
            )
        for item, members in self.walk(name, set()):
            if members is None:
                yield item
            else:
                self._repeats += len(members) * (item in self._opened)
                self._opened.add(item)

    def _known(self, text: str) -> str:
        labels = self._labels
        if is_built_in(text) or is_labelled(text, labels):
            return text
        self._guesses -= 1  # A guess looks at every name, and only the first problems are shown.
        if self._guesses < 0:
            raise ValueError(f"{text!r} is not a target")
        devices = (*labels.hosts, *labels.switches) if labels else ()
        raise ValueError(unknown_target(text, (*self.names, *devices)))
