"""Splits a set that does not pass into batches that do."""

from collections.abc import Callable, Sequence

Batch = tuple[str, ...]


def split(switches: Batch, passes: Callable[[Batch], bool]) -> tuple[list[Batch], list[str]]:
    """The batches, each of which has passed as it stands, and the switches that fail alone.

    It halves what fails, and then tries to join what is left over. The checks grow in line with
    the batches, so the result is not always the fewest.
    """
    failed: list[set[str]] = []
    batches: list[Batch] = []
    never: list[str] = []

    def check(batch: Batch) -> bool:
        if any(bad <= set(batch) for bad in failed if len(bad) <= len(batch)):
            return False
        if not (passed := passes(batch)):
            failed.append(set(batch))
        return passed

    def halve(batch: Batch) -> None:
        if check(batch):
            batches.append(batch)
        elif len(batch) == 1:
            never.extend(batch)
        else:
            # Neighbours in a list tend to back each other up, so they go into different halves.
            halve(batch[::2])
            halve(batch[1::2])

    halve(switches)
    return _joined(batches, switches, check), sorted(never, key=switches.index)


def _joined(batches: Sequence[Batch], order: Batch, check: Callable[[Batch], bool]) -> list[Batch]:
    joined: list[Batch] = []
    for batch in sorted(batches, key=len, reverse=True):
        for index in sorted(range(len(joined)), key=lambda index: len(joined[index]))[:2]:
            both = tuple(sorted(joined[index] + batch, key=order.index))
            if check(both):
                joined[index] = both
                break
        else:
            joined.append(batch)
    return sorted(joined, key=lambda batch: order.index(batch[0]))
