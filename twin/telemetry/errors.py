"""What can go wrong around a run, apart from its scenario and its actors."""


class OptionError(ValueError):
    """The run cannot start as asked: options contradict, or a folder or a port is taken."""


class OutputError(OSError):
    """The run folder could not be written, for example because the disk is full."""
