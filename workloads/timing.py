"""The time of a healthy step: the longest path through its program."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np

from workloads.program import Compute, Program, Role
from workloads.traffic import ClusterRates, OpTraffic, RankBytes, TrafficEstimator
from workloads.transfers import Transfers

_PS_PER_S = 1e12


@cache
def _expected_maximum(draws: int) -> float:
    """The expected maximum of so many standard normal draws, by Blom's approximation."""
    return NormalDist().inv_cdf((draws - 0.375) / (draws + 0.25))


def _slowest_cohort(role: Role) -> tuple[float, ...]:
    """The lasting stretch of each member's compute, in the cohort that has the longest."""
    stretches = 1 / np.broadcast_to(role.speeds, len(role.members)).reshape(-1, role.cohort)
    return tuple(sorted(stretches[stretches.max(axis=1).argmax()].tolist(), reverse=True))


@lru_cache(maxsize=64)
def _slowest(stretches: tuple[float, ...], jitter: float) -> float:
    """A cohort takes at least as long as the unluckiest of its so many slowest members."""
    return max(each * (1 + jitter * _expected_maximum(n)) for n, each in enumerate(stretches, 1))


def _trip_s(traffic: OpTraffic, cluster: ClusterRates) -> float:
    far = float(traffic.on_fabric)
    return far * cluster.trip_s + (1 - far) * cluster.nvlink_trip_s


@lru_cache(maxsize=256)
def _transfers_s(together: tuple[OpTraffic, ...], cluster: ClusterRates) -> list[float]:
    """The time of each of the nodes that start together, and share their ranks' links."""
    shared = RankBytes(*map(sum, zip(*(traffic.mean for traffic in together), strict=True)))
    times_s = []
    for traffic in together:
        sending_s = max(
            max(traffic.busiest.nic, shared.nic) / cluster.nic_bytes_per_s,
            max(traffic.busiest.nvlink, shared.nvlink) / cluster.nvlink_bytes_per_s,
            shared.uplinks * cluster.oversubscription / cluster.nic_bytes_per_s,
        )
        trip_s = _trip_s(traffic, cluster)
        time_s = max(sending_s + 2 * trip_s, traffic.trips * trip_s)
        if traffic.links:
            time_s = traffic.launch_s + max(sending_s + traffic.fill_s, traffic.chain_s)
        times_s.append(float(time_s))
    return times_s


class CriticalPath:
    """A role has one clock, and only nodes that start together contend. The graph has a vertex for
    the arrival of each node's data, and after those one for the end of each task.
    """

    def __init__(self, program: Program, cluster: ClusterRates) -> None:
        self._program, self._cluster = program, cluster
        estimator = TrafficEstimator(cluster)
        self.traffic = [estimator.traffic(node) for node in program.nodes]
        self.transfers_s = [0.0] * len(program.nodes)
        self._before: list[list[int]] = [[] for _ in program.nodes]
        self._fixed_s = [0.0] * len(program.nodes)
        self._compute_s = [0.0] * len(program.nodes)
        self._sends: dict[tuple[int, Role], bool] = {}
        for role in program.roles:
            self._add(role)
        self._order = list(self._in_order())

    def step_s(self, compute_scale: float = 1.0) -> float:
        ends = [0.0] * len(self._before)
        for vertex in self._order:
            start_s = max([ends[each] for each in self._before[vertex]], default=0.0)
            ends[vertex] = start_s + self._fixed_s[vertex] + compute_scale * self._compute_s[vertex]
        return max(ends, default=0.0)

    def scaled_to(self, step_s: float) -> Program:
        """The program with its compute stretched or shrunk, so that a step takes that long, which
        must be more than `step_s(0)`.
        """
        # The step is convex and piecewise linear in the scale, so secants close in fast.
        last, last_s, scale = 0.0, self.step_s(0), 1.0
        while abs((now_s := self.step_s(scale)) - step_s) > 1e-5 * step_s:
            slope = (now_s - last_s) / (scale - last)
            last, last_s = scale, now_s
            scale = max(scale + (step_s - now_s) / slope, 0) if slope else 2 * scale
        scale = float(f"{scale:.6g}")  # The last digit of this machine's log() must not matter.
        nodes = [
            replace(node, time_ps=max(1, round(node.time_ps * scale)))
            if isinstance(node, Compute)
            else node
            for node in self._program.nodes
        ]
        return replace(self._program, nodes=nodes)

    def _add(self, role: Role) -> None:
        first, lasting = len(self._before), _slowest_cohort(role)
        together: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for place, after in zip(role.nodes, role.after, strict=True):
            node, before = self._program.nodes[place], [first + task for task in after]
            compute_s = acknowledging_s = 0.0
            if isinstance(node, Compute):
                compute_s = node.time_ps * _slowest(lasting, node.jitter) / _PS_PER_S
            elif not isinstance(node, Transfers) or self._is_sender(role, node):
                self._before[place] += before
                together[tuple(after)].append(place)
                acknowledging_s = _trip_s(self.traffic[place], self._cluster)
            self._before.append([*before, place])
            self._fixed_s.append(acknowledging_s)
            self._compute_s.append(compute_s)
        for places in together.values():
            self._time(places)

    def _time(self, together: list[int]) -> None:
        times_s = _transfers_s(tuple(self.traffic[place] for place in together), self._cluster)
        for place, time_s in zip(together, times_s, strict=True):
            node = self._program.nodes[place]
            self.transfers_s[place] = max(self.transfers_s[place], time_s)
            delay_s = int(node.delays_ps.max()) / _PS_PER_S if isinstance(node, Transfers) else 0
            acknowledging_s = _trip_s(self.traffic[place], self._cluster)
            self._fixed_s[place] = delay_s + self.transfers_s[place] - acknowledging_s

    def _is_sender(self, role: Role, node: Transfers) -> bool:
        key = (id(node.sources), role)
        if key not in self._sends:
            self._sends[key] = bool(np.isin(role.members, node.sources).any())
        return self._sends[key]

    def _in_order(self) -> Iterator[int]:
        """The vertices in topological order. One clock for a role can close a cycle, which is
        cut."""
        seen = [False] * len(self._before)
        for root in range(len(seen)):
            stack = [] if seen[root] else [(root, iter(self._before[root]))]
            seen[root] = True
            while stack:
                vertex = next((each for each in stack[-1][1] if not seen[each]), None)
                if vertex is None:
                    yield stack.pop()[0]
                else:
                    seen[vertex] = True
                    stack.append((vertex, iter(self._before[vertex])))
