"""Shows how far a command with several stages has come."""

import time
from collections.abc import Callable
from typing import Self

from rich.console import Console

from twin.engine.simulation import kernels_cached
from twin.io.terminal import to_stderr
from twin.runs.console import COMPILING, LINE_EVERY_S


class StageProgress:
    def __init__(self, show: Callable[[str], None] = to_stderr) -> None:
        console = Console(stderr=True, markup=False, highlight=False)
        self._show, self._status = show, console.status("Starting")
        self._is_live = show is to_stderr and console.is_interactive
        self._stage, self._done, self._total = "", 0, 0
        self._line_due_s = 0.0

    def __enter__(self) -> Self:
        if not kernels_cached():
            self._show(COMPILING)
        if self._is_live:
            self._status.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._status.stop()

    def begin(self, stage: str, total: int) -> None:
        """Starts a stage. `total` is in the stage's own units, and may be a little off."""
        self._stage, self._done, self._total, self._line_due_s = stage, 0, total, 0.0
        self.advance(0)

    def advance(self, count: int) -> None:
        self._done += count
        line = f"{self._stage}: {min(self._done, self._total):,} of {self._total:,}"
        if self._is_live:
            self._status.update(line)
        elif self._total and time.monotonic() >= self._line_due_s:
            self._line_due_s = time.monotonic() + LINE_EVERY_S
            self._show(line)
