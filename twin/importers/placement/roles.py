"""Tells hosts from switches, and the tier of a switch, where no map does."""

import re
from collections.abc import Iterable

from twin.importers.placement.positions import HOST, Role, role_of
from twin.io.device_names import role_by_name

_TIER = re.compile(r"(?<![a-z])t([2-9])(?![0-9])")
_TOP = re.compile(r"super.?spine|(?<![a-z])(core|ssp|sspine)(?![a-z])")
_MIDDLE = re.compile(r"(?<![a-z])(agg|aggr|aggregation|fsw)(?![a-z])")
_WORDS = {"host": HOST, "leaf": "t0", "spine": "t1"}


def read_role(word: str) -> Role | None:
    """The role that a map gives in place of a target."""
    word = word.lower()
    return word if re.fullmatch("t[0-9]", word) else _WORDS.get(word)


class RoleNames:
    """Above two tiers, a spine is a T1 under cores, but a T2 over aggregation switches."""

    def __init__(self, devices: Iterable[str], top_tier: int) -> None:
        self._top_tier = top_tier
        self._has_middle = any(_MIDDLE.search(_label(each)) for each in devices)

    def role(self, device: str) -> Role | None:
        role, label = role_by_name(device), _label(device)
        if self._top_tier < 2:
            return role
        if (tier := _TIER.search(label)) and role != HOST:
            return role_of(min(int(tier[1]), self._top_tier))
        if _TOP.search(label):
            return role_of(self._top_tier)
        if _MIDDLE.search(label):
            return "t1"
        return "t2" if role == "t1" and self._has_middle and "t1" not in label else role


def _label(device: str) -> str:
    return device.partition(".")[0]
