"""Splits a set that does not pass into batches that do."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise

Batch = tuple[str, ...]
_Layout = Callable[[Batch, int], list[Batch]]


def _dealt(targets: Batch, count: int) -> list[Batch]:
    """Neighbours in a list tend to back each other up, so they go into different batches."""
    return [targets[first::count] for first in range(count)]


def _in_runs(targets: Batch, count: int) -> list[Batch]:
    """The job waits for its slowest part, so a plane's T0s together may cost no more than one."""
    ends = [-(-len(targets) * number // count) for number in range(count + 1)]
    return [targets[start:end] for start, end in pairwise(ends)]


def split(targets: Batch, passes: Callable[[Batch], bool]) -> tuple[list[Batch], list[str]]:
    """The batches, each of which has passed as it stands, and the targets that fail alone.

    It looks for the fewest equal batches of which the first passes. It halves any other that fails,
    and tries to join the pieces. The checks grow in line with the batches, so the result is not
    always the fewest.
    """
    failed: list[frozenset[str]] = []
    order = {target: index for index, target in enumerate(targets)}
    never: list[str] = []

    def check(batch: Batch) -> bool:
        members = frozenset(batch)
        if any(bad <= members for bad in failed):
            return False
        if not (passed := passes(batch)):
            failed.append(members)
        return passed

    def halved(batch: Batch) -> list[Batch]:
        if check(batch):
            return [batch]
        if len(batch) == 1:
            never.extend(batch)
            return []
        return [piece for half in _dealt(batch, 2) for piece in halved(half)]

    if not targets or check(targets):
        return [targets] * bool(targets), []
    # A first target that fails alone would fail every first batch.
    first = next((index for index, each in enumerate(targets) if halved((each,))), len(targets))
    whole, pieces = list[Batch](), list[Batch]()
    for batch in _equal_batches(targets[first:], check) if targets[first:] else ():
        found = halved(batch)
        (whole if found == [batch] else pieces).extend(found)
    batches = _joined(whole, pieces, order, check)
    return sorted(batches, key=lambda batch: order[batch[0]]), sorted(never, key=order.__getitem__)


def _equal_batches(targets: Batch, check: Callable[[Batch], bool]) -> list[Batch]:
    def fewest(layout: _Layout, low: int, high: int) -> int:
        """`high` batches pass, and fewer than `low` do not."""
        return low + bisect_left(range(low, high), True, key=lambda n: check(layout(targets, n)[0]))

    count = 1
    while count < len(targets) and not check(targets[::count]):
        count *= 2
    count = fewest(_dealt, count // 2 + 1, min(count, len(targets)))
    if count > 2 and check(_in_runs(targets, count - 1)[0]):
        return _in_runs(targets, fewest(_in_runs, 2, count - 1))
    return _dealt(targets, count)


def _joined(
    whole: Sequence[Batch],
    pieces: Sequence[Batch],
    order: dict[str, int],
    check: Callable[[Batch], bool],
) -> list[Batch]:
    joined = list(whole)
    for piece in sorted(pieces, key=len, reverse=True):
        for index in sorted(range(len(joined)), key=lambda index: len(joined[index]))[:2]:
            both = tuple(sorted(joined[index] + piece, key=order.__getitem__))
            if check(both):
                joined[index] = both
                break
        else:
            joined.append(piece)
    return joined
