"""Pools the runs of each shape, and holds a third of their sizes out of the fit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_low

import numpy as np

from twin.errors import ScenarioError
from twin.scenario import Scenario
from twin.study.calibrate.collectives.bench import Bench, Shape
from twin.study.calibrate.evidence import Sweep
from twin.study.calibrate.results import Finding, Outcome, listed, notes_of, size_text
from twin.telemetry.wording import counted

SLOW = 1.12
"""At large sizes, a run that takes this much longer than it should is not a healthy one."""
_MOST_SHAPES = 12
_MOST_SIZES, _FEWEST_SIZES, _LARGE_RANKS = 96, 6, 64
"""The sizes of all shapes together, of which one on more ranks counts double, and of each shape."""
_SMALL_BYTES, _LARGE_BYTES = 2**15, 2**24


@dataclass(frozen=True, eq=False)
class Series:
    shape: Shape
    sweeps: tuple[Sweep, ...]
    times_s: dict[int, float]
    """By size, from the smallest: the median of the runs."""

    @property
    def held_out(self) -> list[int]:
        """Every third size, from the second."""
        return list(self.times_s)[1::3]

    @property
    def fitted(self) -> list[int]:
        return [size for place, size in enumerate(self.times_s) if place % 3 != 1]

    @property
    def small(self) -> list[int]:
        """The fitted sizes that show the latency."""
        return [size for size in self.fitted if size <= _SMALL_BYTES][:3]

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(sweep.source for sweep in self.sweeps))

    @property
    def hosts(self) -> set[str]:
        return {host for sweep in self.sweeps for host in sweep.hosts}


def _ranks(sweep: Sweep, scenario: Scenario, outcome: Outcome) -> int:
    """Where the header was cut and the figures allow several counts, the likeliest."""
    if len(sweep.ranks) == 1:
        return sweep.ranks[0]
    fabric, allowed = scenario.fabric, sweep.ranks
    whole = [n for n in range(0, fabric.gpus + 1, fabric.gpus_per_host) if n in allowed]
    own = [n for n in (len(scenario.workload.gpus(fabric)), fabric.gpus) if n in allowed]
    powers = [n for n in whole if n.bit_count() == 1]
    ranks = [*own, *powers, *whole[len(whole) // 2 :], allowed[0]][0]
    if len(whole) > 1:
        outcome.notes.append(
            f"{sweep.source} does not list its ranks. Its busbw allows {allowed[0]:,} to "
            f"{allowed[-1]:,}, and {ranks:,} were taken."
        )
    return ranks


def _slow_runs(shape: Shape, sweeps: list[Sweep], outcome: Outcome) -> list[Sweep]:
    """The runs that are slower than their like, as when pairs of hosts are tested."""
    size = max(set.intersection(*(set(sweep.times_s) for sweep in sweeps)), default=0)
    if size < _LARGE_BYTES:
        return []
    times_s = sorted(sweep.times_s[size] for sweep in sweeps)
    usual_s = median_low(times_s[: (len(times_s) + 1) // 2])
    slow = [sweep for sweep in sweeps if sweep.times_s[size] > SLOW * usual_s]
    if not slow:
        return []
    sound = {host for sweep in sweeps if sweep not in slow for host in sweep.hosts}
    left, culprits = [set(sweep.hosts) - sound for sweep in slow], []
    is_traced = all(left)
    while is_traced and left:
        counts = {host: sum(host in each for each in left) for host in set().union(*left)}
        worst = sorted(host for host, count in counts.items() if count == max(counts.values()))
        culprits.append(worst)
        left = [each for each in left if each.isdisjoint(worst)]
    factor = median(sweep.times_s[size] for sweep in slow) / usual_s
    text = (
        f"{len(slow):,} of {counted(len(sweeps), 'run')} of {shape} took {factor:.2f} times as "
        f"long as the others at {size_text(size)} ({listed(each.source for each in slow)}). "
    )
    suggests = "slow host"
    if is_traced:
        names = [each[0] if len(each) == 1 else f"one of {listed(each, 4)}" for each in culprits]
        text += f"That suggests a slow host: no fast run had {listed(names, 5)}."
    elif all(sweep.hosts for sweep in sweeps):
        suggests = "slow path"
        text += (
            "No host explains them all, since fast runs had their hosts too. That suggests a slow "
            "or oversubscribed path between them, other traffic, or other settings of NCCL."
        )
    else:
        text += "That suggests a slow host or link in those runs."
    outcome.findings.append(Finding(suggests, f"{text} They were left out."))
    return slow


def _pooled(shape: Shape, sweeps: list[Sweep], most_sizes: int) -> Series:
    times_s = defaultdict(list)
    for sweep in sweeps:
        for size, time_s in sweep.times_s.items():
            times_s[size].append(time_s)
    sizes = sorted(times_s)
    if len(sizes) > most_sizes:
        # The smallest sizes all take alike, so more of the larger ones are kept.
        places = np.linspace(0, 1, most_sizes) ** 0.6 * (len(sizes) - 1)
        sizes = [sizes[place] for place in np.unique(places.round().astype(int))]
    return Series(shape, tuple(sweeps), {size: median(times_s[size]) for size in sizes})


def series_of(
    sweeps: Sequence[Sweep], scenario: Scenario, bench: Bench, outcome: Outcome
) -> list[Series]:
    by_shape: dict[Shape, list[Sweep]] = defaultdict(list)
    fabric, left_out = scenario.fabric, []
    for sweep in sweeps:
        try:
            if sweep.gpus_per_node not in (None, fabric.gpus_per_node):
                raise ScenarioError(
                    f"a test on nodes of {sweep.gpus_per_node} GPUs, where the scenario's have "
                    f"{fabric.gpus_per_node}"
                )
            ranks = _ranks(sweep, scenario, outcome)
            by_shape[bench.shape(sweep.op, ranks, sweep.ranks_per_host)].append(sweep)
        except ScenarioError as reason:
            left_out.append((sweep.source, str(reason)))
    if not by_shape:
        hint = "Give the scenario the cluster's `fabric.gpus` and `fabric.system`."
        raise ScenarioError("\n".join([*notes_of(left_out)[:5], hint]))
    outcome.notes += notes_of(left_out)
    # Rules are for a number of ranks and of nodes, so of shapes that share those the fullest stays.
    fullest = {shape[:3]: shape for shape in sorted(by_shape)}.values()
    shapes = sorted(fullest, key=lambda shape: (-shape.ranks_per_host, -shape.ranks))[:_MOST_SHAPES]
    if others := [str(shape) for shape in by_shape if shape not in shapes]:
        outcome.notes.append(f"To keep the fit short, these were not used: {listed(others)}.")
    cost = sum(1 + (shape.ranks > _LARGE_RANKS) for shape in shapes)
    found = []
    for shape in sorted(shapes, key=lambda shape: (shape.ranks, shape)):
        slow = _slow_runs(shape, by_shape[shape], outcome)
        sound = [sweep for sweep in by_shape[shape] if sweep not in slow]
        found.append(_pooled(shape, sound, max(min(_MOST_SIZES // cost, 36), _FEWEST_SIZES)))
    return found
