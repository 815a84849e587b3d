"""How far an explanation has come."""


class Progress:
    """This one says nothing."""

    def begin(self, stage: str, total: int) -> None:
        """`total` is in the stage's own units, and may be a little off."""

    def advance(self, count: int) -> None:
        """Called often, and with 0 to show that the work goes on."""
