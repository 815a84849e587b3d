"""Rules that override the tuner for some calls, as the table of a tuner plugin does."""

from collections.abc import Iterable
from typing import NamedTuple

from workloads.channels import Protocol


class Rule(NamedTuple):
    """The first four fields say which calls it is for. None is any, or leaves a choice open."""

    op: str | None = None
    ranks: int | None = None
    nodes: int | None = None
    up_to_bytes: int | None = None
    algorithm: str | None = None
    protocol: Protocol | None = None
    channels: int | None = None
    delay_ps: int | None = None
    copy_rate_bps: int | None = None

    def extra_ps(self, size_bytes: float) -> int:
        """What a call takes beside its time on the links."""
        copy_ps = 8e12 * size_bytes / self.copy_rate_bps if self.copy_rate_bps else 0
        return (self.delay_ps or 0) + round(copy_ps)


def rule_for(rules: Iterable[Rule], op: str, ranks: int, nodes: int, size_bytes: float) -> Rule:
    """The first rule that matches a call, or one that changes nothing."""
    for rule in rules:
        fits = rule.op in (None, op) and rule.ranks in (None, ranks) and rule.nodes in (None, nodes)
        if fits and size_bytes <= (rule.up_to_bytes or size_bytes):
            return rule
    return Rule()
