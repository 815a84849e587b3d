"""Finds the assumed constants that a study's answers depend on, in few runs.

It is group screening. A *corner* has several constants at once at their better ends, or at their
worse. If the answers hold there, they hold for each alone, at the cost of one run. Only a corner
that changes an answer is split, until the constants that do so are found.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from twin.scenario.problems import listed
from twin.study.assumptions.moves import Move, Moves, Use
from twin.telemetry.wording import counted

CSV = "assumptions.csv"
_MOST_NAMED = 6


class Change(NamedTuple):
    """An answer that is another once constants are moved."""

    question: str
    words: str
    """The new answer and the old, as in "roce is fastest, not mrc"."""
    concerns: tuple[str, ...]
    """The labels of those whom either names."""
    is_of_winner: bool = True
    """Otherwise it is about a job's survival."""


class Dependence(NamedTuple):
    moves: Moves
    """One, or several of which no part is enough."""
    changes: Sequence[Change]

    def __str__(self) -> str:
        what = "an assumed constant" if len(self.moves) == 1 else "assumed constants together"
        moves = listed(map(str, self.moves), "and")
        subject = "The winner" if any(c.is_of_winner for c in self.changes) else "Survival"
        words = "; ".join(change.words for change in self.changes)
        return f"{subject} depends on {what}: with {moves}, {words}."


class Untried(Enum):
    """Why a constant was not moved. Where several reasons apply, the last is given."""

    IDLE = "cannot act here"
    GIVEN = "set by you"
    ALIKE = "the same for all"
    HEALTHY = "only for a healthy network's speed"
    UNDIRECTED = "either end may help"
    DECIDED = "could not change who wins"
    REFUSED = "refused beside your other keys"


Judge = Callable[[Sequence[Moves]], list[list[Change]]]
"""Makes the runs for each set of moves, and returns what each set changes."""


@dataclass
class AssumptionCheck:
    seed: int
    """The one seed that is run again."""
    dependences: list[Dependence] = field(default_factory=list)
    runs: int = 0
    _tried: dict[Move, None] = field(default_factory=dict)
    _passed_over: dict[Use, Untried] = field(default_factory=dict)

    def pass_over(self, use: Use, why: Untried) -> None:
        """Gives the reason that stands unless the constant is tried after all."""
        self._passed_over[use] = max(why, self._passed_over.get(use, why), key=list(Untried).index)

    def note_tried(self, moves: Iterable[Move], refused: Iterable[Move] = ()) -> None:
        for move in refused:
            self.pass_over(move.use, Untried.REFUSED)
        self._tried |= dict.fromkeys(move for move in moves if move not in refused)

    def search(self, corners: Sequence[Moves], judge: Judge) -> None:
        found = list(zip(corners, judge(corners), strict=True))
        while found := [(moves, changes) for moves, changes in found if changes]:
            splits = [_parts(moves) for moves, _ in found]
            parts = [part for split in splits for part in split]
            judged = dict(zip(parts, judge(parts), strict=True))
            for (moves, changes), split in zip(found, splits, strict=True):
                explained = {change.question for part in split for change in judged[part]}
                if rest := [change for change in changes if change.question not in explained]:
                    self.dependences.append(Dependence(moves, rest))
            found = list(judged.items())
        self.dependences.sort(key=lambda each: len(each.moves))

    @property
    def untried(self) -> dict[Use, Untried]:
        tried = {move.use for move in self._tried}
        return {use: why for use, why in self._passed_over.items() if use not in tried}

    def keys_for(self, label: str) -> str:
        """The constants on which an answer about one contender depends, for a cell of a table."""
        own = (d for d in self.dependences if any(label in c.concerns for c in d.changes))
        return " ".join(dict.fromkeys(m.use.constant.key for each in own for m in each.moves))

    def verdict(self) -> str:
        """What a study's lead ends in, if nothing was found."""
        return " No assumed constant that was tried changes this." * bool(
            self._tried and not self.dependences
        )

    def notes(self) -> Iterator[str]:
        ends, by_reason = defaultdict(list), defaultdict(list)
        for move in sorted(self._tried, key=lambda move: move.end == "high"):
            ends[move.use].append(move.value)
        for use, why in self.untried.items():
            by_reason[why].append(use)
        if ends:
            tried = _by_transport({use: f" ({', '.join(values)})" for use, values in ends.items()})
            runs = counted(self.runs, "more run")
            yield f"Assumed constants tried, on seed {self.seed} and in {runs}: {tried}."
        if by_reason:
            reasons = (_because(by_reason[why], why) for why in reversed(Untried) if by_reason[why])
            yield (
                f"Assumed constants not tried: {'; '.join(reasons)}. {CSV} lists them, and "
                "`twin sweep --assumptions` moves all that can act."
            )

    def rows(self) -> Iterator[dict[str, object]]:
        for move in self._tried:
            own = [each for each in self.dependences if move in each.moves]
            alone = any(len(each.moves) == 1 for each in own)
            status = "decides" if alone else "decides with others" if own else "holds"
            words = "; ".join(change.words for each in own for change in each.changes)
            yield _facts_of(move) | {"status": status, "detail": words}
        for use, why in self.untried.items():
            unmoved = {"end": None, "value": None, "status": "not tried", "detail": why.value}
            yield _name_of(use) | unmoved

    def facts(self) -> dict[str, Any]:
        depends_on = [
            {
                "constants": list(map(_facts_of, each.moves)),
                "changes": [{"question": c.question, "answer": c.words} for c in each.changes],
            }
            for each in self.dependences
        ]
        return {
            "depends_on": depends_on,
            "tried": list(map(_facts_of, self._tried)),
            "not_tried": [_name_of(use) | {"why": why.value} for use, why in self.untried.items()],
            "seed": self.seed,
            "runs": self.runs,
        }


def _parts(moves: Moves) -> list[Moves]:
    """Splits moves by what they need, as one mechanism usually decides, and then into singles."""
    by_need = defaultdict(list)
    for move in moves:
        by_need[move.use.constant.need].append(move)
    if len(by_need) > 1:
        return list(map(tuple, by_need.values()))
    return [(move,) for move in moves] if len(moves) > 1 else []


def _because(uses: Sequence[Use], why: Untried) -> str:
    is_named = why in (Untried.DECIDED, Untried.GIVEN, Untried.REFUSED) and len(uses) <= _MOST_NAMED
    which = _by_transport(dict.fromkeys(uses, "")) if is_named else counted(len(uses), "constant")
    return f"{which} ({why.value})"


def _by_transport(tails: Mapping[Use, str]) -> str:
    groups = defaultdict(list)
    for use, tail in tails.items():
        groups[use.transport].append(use.constant.key + tail)
    return ", and ".join(
        f"{transport}'s " * bool(transport) + ", ".join(keys) for transport, keys in groups.items()
    )


def _name_of(use: Use) -> dict[str, object]:
    return {"key": use.constant.key, "transport": use.transport}


def _facts_of(move: Move) -> dict[str, object]:
    return _name_of(move.use) | {"end": move.end, "value": move.value}
