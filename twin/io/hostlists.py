"""Slurm's hostlists, such as `srv[1101-1108],login1`. Ports are written the same way."""

import math
import re
from collections.abc import Iterable
from itertools import product

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet
from ClusterShell.RangeSet import RangeSet, RangeSetException

MOST_NAMES = 2**18
_MOST_CHARACTERS = 2**26
_RANGES = re.compile(r"\[([0-9,\- ]*)\]")
_RUN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")
_PLAIN = re.compile(r"(?!.*[0-9a-f]{12})[\w.:/-]+")
"""What is worth folding. GUIDs are not."""


def is_hostlist(text: str) -> bool:
    return "," in text or _RANGES.search(text) is not None


def split_list(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    return [item for match in _ITEM.findall(text) if (item := match.strip())]


def expand_hostlist(text: str) -> list[str]:
    """The names in the order written, the last range changing fastest. Raises ValueError."""
    names: list[str] = []
    for item in split_list(text):
        pieces = _RANGES.split(item)
        runs = [piece.replace(" ", "").split(",") for piece in pieces[1::2]]
        count = math.prod(sum(_length(run, item) for run in each) for each in runs)
        fixed = sum(map(len, pieces[::2])) + len(runs)
        if len(names) + count > MOST_NAMES or count * fixed > _MOST_CHARACTERS:
            raise ValueError(f"{text[:60]} stands for more than the limit of {MOST_NAMES:,} names")
        choices = [[piece] for piece in pieces]
        try:
            choices[1::2] = ([n for run in each for n in RangeSet(run)] for each in runs)
        except RangeSetException:
            raise ValueError(f"the ends of a range in {item[:60]} are padded unequally") from None
        names += map("".join, product(*choices))
    return list(dict.fromkeys(names))


def _length(run: str, item: str) -> int:
    match = _RUN.fullmatch(run)
    if not match or (length := int(match[2] or match[1]) - int(match[1]) + 1) < 1:
        raise ValueError(f"[{run[:40]}] in {item[:60]} is not a rising range like [01-08,12]")
    return length


def fold_hostlist(names: Iterable[str]) -> list[str]:
    """The same names in few items, such as `srv[1-8]`."""
    plain, others = list[str](), list[str]()
    for name in names:
        (plain if _PLAIN.fullmatch(name) and len(name) < 100 else others).append(name)
    return split_list(str(NodeSet.fromlist(plain, resolver=RESOLVER_NOGROUP))) + others
