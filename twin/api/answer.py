"""What a study returns to Python."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from twin.study.brief.layout import Brief

if TYPE_CHECKING:
    from pandas import DataFrame


def frame(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> "DataFrame":
    """`columns` are those that it has even without rows."""
    import pandas  # The commands print no DataFrame, and so never wait for this.

    return pandas.DataFrame(list(rows), columns=None if rows else list(columns))


class Answer(Mapping[str, Any]):
    """The keys of the command's --json, as items and as attributes. Tables are DataFrames.

    A subclass's `result` is the study's own object, from which its command prints. It may change
    from one release to the next.
    """

    _TABLES: ClassVar[Mapping[str, str]] = {}
    """The keys that hold tables, each with its main columns between spaces."""

    calibration: dict[str, Any]

    def __init__(self, facts: Mapping[str, Any], brief: Brief, page: Path) -> None:
        self._facts, self._brief = facts, brief
        self._values: dict[str, Any] = {}
        self.page = page
        """The study's HTML file."""

    @property
    def conclusion(self) -> str:
        return " ".join(self._brief.conclusion)

    def facts(self) -> dict[str, Any]:
        """Exactly what --json prints, as plain values."""
        return deepcopy(dict(self._facts))

    def _value(self, key: str) -> Any:
        value = deepcopy(self._facts[key])
        return frame(value, self._TABLES[key].split()) if key in self._TABLES else value

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = self._value(key)
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Answer) and self._facts == other._facts

    if not TYPE_CHECKING:  # A type checker that saw __getattr__ would accept any misspelt name.

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            if name not in self._facts:
                raise AttributeError(f"the answer has no {name}, but {', '.join(self)}")
            return self[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._facts})

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.conclusion}>"

    def _repr_html_(self) -> str:
        return self._brief.fragment()
