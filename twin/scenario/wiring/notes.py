"""What the twin left out of a wiring file, or had to supply."""

from collections.abc import Iterable
from typing import NamedTuple

from twin.io.device_names import natural
from twin.io.hostlists import fold_hostlist

_MOST_SHOWN = 4
_MOST_FOLDED = 2000


class Note(NamedTuple):
    heading: str
    """Such as "Left out" or "Missing"."""
    what: str
    """Follows the number of names. `a|b` has the words for one and for several."""
    names: tuple[str, ...]

    @property
    def words(self) -> str:
        is_one = len(self.names) == 1
        return " ".join(word.split("|")[0 if is_one else -1] for word in self.what.split())

    def __str__(self) -> str:
        if not self.names:
            return f"{self.heading}: {self.what}."
        folded = fold_hostlist(self.names[:_MOST_FOLDED])
        is_cut = len(folded) > _MOST_SHOWN or len(self.names) > _MOST_FOLDED
        shown = ", ".join(each[:100] for each in folded[:_MOST_SHOWN]) + " and more" * is_cut
        return f"{self.heading}: {len(self.names):,} {self.words}: {shown}."


class Notes:
    def __init__(self) -> None:
        self._names: dict[tuple[str, str], set[str]] = {}

    def add(self, heading: str, what: str, *names: str) -> None:
        self._names.setdefault((heading, what), set()).update(names)

    def left_out(self, what: str, *names: str) -> None:
        if names:
            self.add("Left out", what, *names)

    def all(self) -> tuple[Note, ...]:
        return tuple(Note(*key, _sorted(names)) for key, names in self._names.items())


def _sorted(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=natural))
