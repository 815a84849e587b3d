"""How much an import takes on. docs/import.md states the same figures."""

from twin.errors import ScenarioError

FILE_BYTES = 10**9
"""The largest file, once unpacked."""
WHOLE_FILE_BYTES = 200 * 10**6
"""The limit for what is held in memory at once: JSON, and workbooks once unpacked."""
LINES = 10**7
LINE_CHARACTERS = 4 * 10**6
PACKING_RATIO = 500
"""Logs compress by a factor of tens, so a file that unpacks further is a decompression bomb."""
CHANGES = 400_000
"""The most changes of ports and devices, within the window."""
FAULTS = 20_000
COUNTERS = 2 * 10**6
"""The most counters and speeds over all ports, however many samples each has."""
WINDOW_US = 26 * 86_400 * 10**6


def too_many(what: str, limit: int) -> ScenarioError:
    return ScenarioError(
        f"there are more than {limit:,} {what}, which is the limit; "
        "choose a shorter window with --from and --to"
    )
