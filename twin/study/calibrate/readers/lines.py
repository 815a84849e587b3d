"""What the readers of logs share: one pass over a file feeds them all."""

import re
from abc import ABC, abstractmethod

from twin.io.files import InputFile
from twin.study.calibrate.evidence import Evidence

_MPI_TAG = re.compile(r"\[\d+,\d+\](\[[^\]\s]{1,80}\])?<std(out|err)>: ?")
"""`mpirun --tag-output` tags each write, so a tag may stand in the middle of a line."""
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d([.,]\d{1,9})?(Z|[+-]\d\d:?\d\d)?")
LONGEST_LINE = 2000
"""None of the lines that are read is longer, so the rest of a line is not looked at."""


def without_tags(line: str) -> str:
    line = line[:LONGEST_LINE]
    return _MPI_TAG.sub(" ", line) if "<std" in line else line


def stamp_in(text: str) -> str | None:
    stamp = _STAMP.search(text)
    return stamp[0].replace(",", ".") if stamp else None


class LineReader(ABC):
    def __init__(self, file: InputFile) -> None:
        self.file = file

    @abstractmethod
    def feed(self, number: int, line: str) -> None: ...

    @abstractmethod
    def evidence(self) -> Evidence: ...
