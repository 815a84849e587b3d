"""Who wins a comparison: who is fastest, who loses least to the faults, and who survives."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from twin.study.assumptions.dependence import Change
from twin.study.compare.measures import Pair, lost_s, took_s
from twin.telemetry.goodput import job_gpus

FASTEST, LEAST_LOST = "fastest", "loses_least"
_WORDS = {FASTEST: "is fastest", LEAST_LOST: "loses least to the faults"}
_NO_MORE = {FASTEST: "is no longer fastest", LEAST_LOST: "no longer loses least"}
_STEP_LEAD, _LOSS_LEAD = 0.01, 0.1
"""The least leads that count."""


class Score(NamedTuple):
    deaths: float
    """The share of the seeds in which the job died. The other figures are of the rest."""
    step_s: float
    """The time for each step that was kept, stalls and restarts included."""
    healthy_step_s: float
    lost_gpu_s: float
    noise_gpu_s: float
    """What two runs may differ by, though no fault costs anything."""


Scores = Mapping[str, Score]
Winners = dict[str, str | None]
"""The label of each question's winner, or None where no one leads."""


def score_of(pairs: Sequence[Pair]) -> Score:
    """The mean over a variant's seeds."""
    lived = [pair for pair in pairs if pair.run.survived]
    healthy_s = fmean(pair.healthy.summary["steps"]["mean_s"] or 0 for pair in pairs)
    gpus, steps = job_gpus(pairs[0].scenario), pairs[0].healthy.summary["steps"]["count"]
    noise_gpu_s = gpus * _STEP_LEAD * healthy_s * math.sqrt(steps)
    if not lived:
        return Score(1, math.inf, healthy_s, math.inf, noise_gpu_s)
    kept = sum(pair.run.summary["kept_steps"] for pair in lived)
    step_s = sum(map(took_s, lived)) / kept if kept else math.inf
    lost_gpu_s = gpus * fmean(map(lost_s, lived))
    return Score(1 - len(lived) / len(pairs), step_s, healthy_s, lost_gpu_s, noise_gpu_s)


def winners_of(scores: Scores, has_faults: bool) -> Winners:
    questions = (FASTEST, LEAST_LOST) if has_faults else (FASTEST,)
    return {question: _winner(question, scores, 1) for question in questions}


def leaders_of(scores: Scores, has_faults: bool) -> list[str]:
    """Those whom no other beats on one question without losing on another."""

    def beats(one: str, other: str) -> bool:
        duel = winners_of({label: scores[label] for label in (one, other)}, has_faults).values()
        return one in duel and other not in duel

    return [label for label in scores if not any(beats(k, label) for k in scores.keys() - {label})]


def _winner(question: str, scores: Scores, strictness: float) -> str | None:
    """Whoever dies least often and, among those, leads the next by so many least leads."""
    fewest = min(each.deaths for each in scores.values())
    figure = "step_s" if question == FASTEST else "lost_gpu_s"
    ranked = sorted(
        (getattr(s, figure), label) for label, s in scores.items() if s.deaths == fewest
    )
    (best, label), *others = ranked
    if fewest == 1 or not others:
        return None if fewest == 1 else label
    lead = _STEP_LEAD * best
    if question == LEAST_LOST:
        lead = max(_LOSS_LEAD * best, scores[label].noise_gpu_s)
    return label if others[0][0] > best + strictness * lead else None


def changes_between(usual: Scores, moved: Scores, has_faults: bool) -> list[Change]:
    """A winner stays until half of the least lead is gone, and a tie until there is twice that, so
    that a close call does not turn on the noise."""
    changes = []
    for label, score in moved.items():
        if score.deaths != usual[label].deaths:
            fate = "dies" if score.deaths > usual[label].deaths else "survives"
            words = f"the job {fate} in {label}"
            changes.append(Change(f"survives:{label}", words, (label,), is_of_winner=False))
    for question, old in winners_of(usual, has_faults).items():
        if old and _winner(question, moved, 0.5) == old:
            continue
        new, words = _winner(question, moved, 1 if old else 2), _WORDS[question]
        if new != old:
            said = (
                f"{new} {words}" + f", not {old}" * bool(old)
                if new
                else f"{old} {_NO_MORE[question]}"
            )
            changes.append(Change(question, said, tuple(filter(None, (old, new)))))
    return changes


def describe(winners: Winners) -> str:
    text = f"{winners[FASTEST]} is fastest" if winners[FASTEST] else "None is clearly fastest"
    if LEAST_LOST in winners:
        who = winners[LEAST_LOST] or "none clearly"
        text += f", and {f'{who} ' * (who != winners[FASTEST])}{_WORDS[LEAST_LOST]}"
    return text + "."
