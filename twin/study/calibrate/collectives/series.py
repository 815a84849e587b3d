"""Pools the runs of each shape, and holds a third of their sizes out of the fit."""

from collections import Counter, defaultdict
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
    held_out: tuple[int, ...]

    @property
    def fitted(self) -> list[int]:
        return [size for size in self.times_s if size not in self.held_out]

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


def _slow_runs(shape: Shape, sweeps: list[Sweep], size: int, outcome: Outcome) -> list[Sweep]:
    """The runs that are slower than their like at that size, as when pairs of hosts are tested."""
    if size < _LARGE_BYTES:
        return []
    times_s = sorted(sweep.times_s[size] for sweep in sweeps)
    usual_s = median_low(times_s[: (len(times_s) + 1) // 2])
    slow = [sweep for sweep in sweeps if sweep.times_s[size] > SLOW * usual_s]
    if not slow:
        return []
    sound = {host for sweep in {*sweeps} - {*slow} for host in sweep.hosts}
    left, culprits = [set(sweep.hosts) - sound for sweep in slow], []
    is_traced = all(left)
    while is_traced and left:
        counts = Counter(host for each in left for host in each)
        most = max(counts.values())
        worst = sorted(host for host, count in counts.items() if count == most)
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


def _sizes(sweeps: list[Sweep], most_sizes: int) -> list[int]:
    sizes = sorted({size for sweep in sweeps for size in sweep.times_s})
    if len(sizes) > most_sizes:
        # The smallest sizes all take alike, so more of the larger ones are kept.
        places = np.linspace(0, 1, most_sizes) ** 0.6 * (len(sizes) - 1)
        sizes = [sizes[place] for place in np.unique(places.round().astype(int))]
    return sizes


def _pooled(shapes: dict[Sweep, Shape], most_sizes: int, outcome: Outcome) -> Series:
    """Every third size, from the second, is held out before any time is looked at. The series lies
    on the hosts of its middle run."""
    sweeps = [*shapes]
    sizes = _sizes(sweeps, most_sizes)
    held_out = sizes[1::3]
    common = set.intersection(*(set(sweep.times_s) for sweep in sweeps))
    size = max(common - {*held_out}, default=0)
    slow = set(_slow_runs(shapes[sweeps[0]], sweeps, size, outcome))
    sound = [sweep for sweep in sweeps if sweep not in slow]
    middle = sorted(sound, key=lambda sweep: sweep.times_s.get(size, 0))[(len(sound) - 1) // 2]
    by_size = {n: [each.times_s[n] for each in sound if n in each.times_s] for n in sizes}
    # Only slow runs may have had a size, and `size` stays in case that is true of all the others.
    by_size = {n: each for n, each in by_size.items() if each}
    if slow and by_size.keys() <= {*held_out}:
        by_size[size] = [sweep.times_s[size] for sweep in sound]
    times_s = {n: median(by_size[n]) for n in sorted(by_size)}
    return Series(shapes[middle], tuple(sound), times_s, tuple(n for n in held_out if n in times_s))


def series_of(
    sweeps: Sequence[Sweep], scenario: Scenario, bench: Bench, outcome: Outcome
) -> list[Series]:
    by_shape: dict[Shape, dict[Sweep, Shape]] = defaultdict(dict)
    fabric, left_out, unplaced = scenario.fabric, [], []
    for sweep in sweeps:
        try:
            if sweep.gpus_per_node not in (None, fabric.gpus_per_node):
                raise ScenarioError(
                    f"a test on nodes of {sweep.gpus_per_node} GPUs, where the scenario's have "
                    f"{fabric.gpus_per_node}"
                )
            ranks = _ranks(sweep, scenario, outcome)
            shape = bench.shape(sweep.op, ranks, sweep.ranks_per_host, sweep.hosts)
            by_shape[shape._replace(hosts=())][sweep] = shape
            if sweep.hosts and not shape.hosts and bench.named_hosts:
                unplaced.append(sweep.source)
        except ScenarioError as reason:
            left_out.append((sweep.source, str(reason)))
    if not by_shape:
        hint = "Give the scenario the cluster's `fabric.gpus` and `fabric.system`."
        raise ScenarioError("\n".join([*notes_of(left_out)[:5], hint]))
    outcome.notes += notes_of(left_out)
    if unplaced:
        outcome.notes.append(
            f"{listed(unplaced)} had hosts that are not among the scenario's working ones, so the "
            "first of those stood in for them."
        )
    # Rules are for a number of ranks and of nodes, so of shapes that share those the fullest stays.
    fullest = {shape[:3]: shape for shape in sorted(by_shape)}.values()
    shapes = sorted(fullest, key=lambda shape: (-shape.ranks_per_host, -shape.ranks))[:_MOST_SHAPES]
    if others := [str(shape) for shape in by_shape if shape not in shapes]:
        outcome.notes.append(f"To keep the fit short, these were not used: {listed(others)}.")
    cost = sum(1 + (shape.ranks > _LARGE_RANKS) for shape in shapes)
    most_sizes = max(min(_MOST_SIZES // cost, 36), _FEWEST_SIZES)
    shapes.sort(key=lambda shape: (shape.ranks, shape))
    return [_pooled(by_shape[shape], most_sizes, outcome) for shape in shapes]
