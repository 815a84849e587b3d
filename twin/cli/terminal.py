"""Standard output, for text that may hold paths and users' own names."""

import io
import os
import sys
import textwrap
from collections.abc import Mapping

from rich.console import Console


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

    def on_broken_pipe(self) -> None:
        """The reader has gone, as `head` does. The run still has its folder to finish."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def _fill(self, text: str, lead: str) -> str:
        """Prose is wrapped for a person, and left on one line for grep."""
        return textwrap.fill(
            text,
            width=min(self.width, 100) if self.is_terminal else sys.maxsize,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_long_words=False,
            break_on_hyphens=False,
        )
