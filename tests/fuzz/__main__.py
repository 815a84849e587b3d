"""Tries a range of seeds. Prints each that fails, with a scenario that `twin run` takes."""

import argparse
import sys
import traceback
from collections import Counter

from ruamel.yaml import YAML

from tests.fuzz.cases import draw_case
from tests.fuzz.trial import try_case


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds")
    options = parser.parse_args(arguments)
    if options.first < 0 or options.count < 1:
        parser.error("seeds count from 0, and it takes at least one")
    yaml = YAML(typ="safe", pure=True)
    counts, failed = Counter(), []
    for seed in range(options.first, options.first + options.count):
        case = draw_case(seed)
        try:
            counts.update(try_case(case))
        except Exception:
            failed.append(seed)
            print(f"--- # seed {seed} failed")
            print(*(f"# {line}" for line in traceback.format_exc(-2).splitlines()), sep="\n")
            yaml.dump(case.document, sys.stdout)
            sys.stdout.flush()
    for name, count in sorted(counts.items()):
        print(f"# {name:<24}{count:>16,}")
    print(f"# {len(failed)} of {options.count} seeds failed", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
