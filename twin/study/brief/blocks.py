"""The paragraphs, tables and bar charts of a brief."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from twin.study.batch.intervals import Interval

MISSING = "\N{EN DASH}"
_LONGEST_CELL = 1000
_PHONE_ROW = 42
"""The characters of a row that a phone still shows side by side."""


@dataclass(frozen=True)
class Text:
    template: ClassVar[str] = "text.html"
    text: str
    is_caption: bool = False

    def __bool__(self) -> bool:
        return bool(self.text)


@dataclass(frozen=True)
class Table:
    template: ClassVar[str] = "table.html"
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    most_rows: int = 15
    in_full: str = "--json"
    """What has any rows that are left out."""

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def is_wide(self) -> bool:
        """Whether a phone has to stack each row's cells."""
        columns = zip(*self.shown, strict=True)
        return (
            len(self.header) > 3
            or sum(max(len(c) for _, c in each) for each in columns) > _PHONE_ROW
        )

    @property
    def shown(self) -> list[list[tuple[str, str]]]:
        """Each cell comes with its column's title, which a phone shows beside it."""
        rows = self.rows[: self.most_rows]
        return [list(zip(self.header, map(_cell, row), strict=True)) for row in rows]


def _cell(value: object) -> str:
    text, half = MISSING if value is None else str(value), _LONGEST_CELL // 2
    return text if len(text) <= _LONGEST_CELL else f"{text[:half]} … {text[-half:]}"


class Bar(NamedTuple):
    label: str
    value: Interval | None
    text: str
    is_marked: bool = False


@dataclass(frozen=True)
class Bars:
    """Bars from zero, with whiskers for their intervals."""

    template: ClassVar[str] = "bars.html"
    bars: Sequence[Bar]
    limit: float | None = None
    """Where a line crosses them all."""

    def __bool__(self) -> bool:
        return bool(self.bars)

    def share(self, value: float) -> float:
        ends = [bar.value.high or bar.value.mean for bar in self.bars if bar.value]
        most = max([*ends, self.limit or 0]) * 1.02
        return max(value, 0) / most if most > 0 else 0
