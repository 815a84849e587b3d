"""From what each fault costs and how often it comes, to the share of time that is of use."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from twin.study.goodput.costs import Cost

_LARGEST_EXPONENT = 500


class Hazard(NamedTuple):
    per_s: float
    """In the whole cluster."""
    lasts_s: float
    cost: Cost


def kills_per_s(hazards: Sequence[Hazard]) -> float:
    return sum(each.per_s * each.cost.kills for each in hazards)


def _stretch(hazards: Sequence[Hazard]) -> float:
    """Of the steps. The job waits for its slowest part, so of one kind many slow it as one does."""
    stalls = sum(h.per_s * (1 - h.cost.kills) * h.cost.stall_s for h in hazards)
    slowdowns = sum(-math.expm1(-h.per_s * h.lasts_s) * h.cost.slowdown for h in hazards)
    return 1 + stalls + slowdowns


def useful_share(hazards: Sequence[Hazard], step_s: float, checkpoint_every_s: float) -> float:
    """A stretch of work is tried until no fault kills it, as in Daly's model of checkpoints."""
    stretch, kills = _stretch(hazards), kills_per_s(hazards)
    if not kills:
        return 1 / stretch
    work_s = math.ceil(checkpoint_every_s / (step_s * stretch)) * step_s
    down_s = sum(h.per_s * h.cost.kills * h.cost.down_s for h in hazards) / kills
    failed_tries = math.expm1(min(kills * work_s * stretch, _LARGEST_EXPONENT))
    return work_s / (failed_tries * (1 / kills + down_s))
