"""Standard output, for text that may hold paths and users' own names."""

import io
import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from rich.cells import cell_len
from rich.console import Console


class _Stream(io.FileIO):
    """Drops what cannot be written, since the command still has its folder to finish."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        if self.error is None:
            try:
                return super().write(content)
            except OSError as error:
                self.error = error
        return len(content)


def outlive_readers() -> None:
    """Keeps a closed pipe or a full disk from stopping the command."""
    sys.stdout, sys.stderr = _tolerant(sys.stdout), _tolerant(sys.stderr)


def stdout_failure() -> str | None:
    """Why output was lost. A reader that has gone, as `head` does, is no failure."""
    sys.stdout.flush()
    error = getattr(getattr(sys.stdout.buffer, "raw", None), "error", None)
    if error is None or isinstance(error, BrokenPipeError | ConnectionResetError):
        return None
    return f"cannot write standard output: {error.strerror or error}"


def _tolerant(stream: TextIO | None) -> TextIO:
    if stream is None:  # The command was started with it closed.
        return Path(os.devnull).open("w", errors="replace")
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    pipe = io.BufferedWriter(_Stream(stream.fileno(), "w", closefd=False))
    is_eager = stream.line_buffering or stream.write_through
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=is_eager)


class Terminal(Console):
    """Reads no markup, and leaves long lines to the terminal so that paths can be copied."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, text: str = "", style: str | None = None) -> None:
        self.print(text, style=style)

    def paragraph(self, text: str, style: str | None = None) -> None:
        self.say(self._fill(text, ""), style)

    def columns(self, rows: Mapping[str, str]) -> None:
        width = max(map(len, rows), default=0) + 2
        for name, text in rows.items():
            self.say(self._fill(text, name.ljust(width)) or name)

    def _fill(self, text: str, lead: str) -> str:
        """Wraps prose on a terminal, and leaves it on one line in a pipe, for grep."""
        return textwrap.fill(
            text,
            width=min(self.width, 100) if self.is_terminal else sys.maxsize,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_long_words=False,
            break_on_hyphens=False,
        )


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Lines with the first `left` columns flush left and the rest flush right.

    Cells are never wrapped or cut, so that rows can be searched and copied.
    """
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < left else gap + cell

    return ["  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows]


def to_stderr(line: str) -> None:
    """Progress goes there, so that standard output is the result alone."""
    print(line, file=sys.stderr, flush=True)
