"""`python -m benchmarks.risk FIRST_SEED COUNT [packet|hybrid]` lists where the two sets differ."""

import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.risk.cases import draw_case
from benchmarks.risk.every_element import compare


def main(first: int, count: int, fidelity: str = "packet") -> None:
    totals = Counter[str](tried=0)
    for seed in range(first, first + count):
        with TemporaryDirectory() as folder:
            today = draw_case(seed, Path(folder), fidelity)
            tried, fatal, found = compare(today)
        totals.update(clusters=1, dead_today=tried == 1, same=fatal == found, tried=tried)
        totals.update(fatal=len(fatal), missed=len(fatal - found), false=len(found - fatal))
        if fatal != found:
            kinds = today.fabric.kind, today.transport.kind, today.transport.routing
            print(seed, *kinds, "missed", sorted(fatal - found), "false", sorted(found - fatal))
    print(dict(totals), f"{time.process_time():.0f} CPU-s")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
