"""The text of every CSV file that the twin writes, in which users' text is never a formula."""

import csv
import re
from collections.abc import Iterable, Sequence

# Text that has apostrophes there already gets another, so that taking one off undoes the guard.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")


class _Lines(list[str]):
    """Collects rows without their final CR, which `csv` needs in order to quote a cell's CR."""

    def write(self, line: str) -> None:
        self.append(line.removesuffix("\r\n") + "\n")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """The rows as CSV, with None as an empty cell.

    Give a negative number as a number, since as text it gets an apostrophe.
    """
    lines = _Lines()
    csv.writer(lines).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return "".join(lines)


def unguarded(cell: str) -> str:
    """The text that `csv_text` was given for this cell."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
