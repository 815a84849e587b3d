"""The goodput of one transport at one size, from what each fault costs and how often it comes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from twin.scenario import format_rate
from twin.study.batch.intervals import Interval, interval
from twin.study.batch.pages import columns_of
from twin.study.goodput.clusters import SizedCluster
from twin.study.goodput.costs import FaultCost
from twin.study.goodput.rates import OF_HOSTS, Rate, elements
from twin.units import SECOND

_LARGEST_EXPONENT = 500
_S_PER_HOUR, _S_PER_DAY = 3600, 86_400


class FaultProcess(NamedTuple):
    """One kind of fault as a Poisson process, at `per_s` in the whole cluster."""

    per_s: float
    lasts_s: float
    cost: FaultCost


def kills_per_s(processes: Sequence[FaultProcess]) -> float:
    return sum(each.per_s * each.cost.kills for each in processes)


def _step_factor(processes: Sequence[FaultProcess]) -> float:
    """How many times longer the steps take, given the faults that do not kill the job.

    The job waits for its slowest part, so a kind's slowdown counts once, for the share of the time
    in which at least one such fault is in force: 1 - exp(-rate * length).
    """
    stalls = sum(h.per_s * (1 - h.cost.kills) * h.cost.stall_s for h in processes)
    slowdowns = sum(-math.expm1(-h.per_s * h.lasts_s) * h.cost.slowdown for h in processes)
    return 1 + stalls + slowdowns


def useful_share(
    processes: Sequence[FaultProcess], step_s: float, checkpoint_every_s: float
) -> float:
    """Goodput by Daly's model: the work between checkpoints is retried until no fault kills it.

    With kills at rate k, work that takes t needs (exp(k t) - 1) (1 / k + downtime) on average.
    """
    factor, kills = _step_factor(processes), kills_per_s(processes)
    if not kills:
        return 1 / factor
    work_s = math.ceil(checkpoint_every_s / (step_s * factor)) * step_s
    down_s = sum(h.per_s * h.cost.kills * h.cost.down_s for h in processes) / kills
    failed_tries = math.expm1(min(kills * work_s * factor, _LARGEST_EXPONENT))
    return work_s / (failed_tries * (1 / kills + down_s))


class GoodputModel:
    def __init__(
        self,
        cluster: SizedCluster,
        step_s: float,
        rates: Mapping[str, Rate],
        costs: Mapping[str, Sequence[FaultCost]],
    ) -> None:
        """`costs` has one for each seed."""
        self.cluster, self.step_s, self._rates = cluster, step_s, rates
        self._counts = {
            name: len(elements(cluster.scenario, rates[name].element)) for name in costs
        }
        self._by_seed = [
            {
                name: self._process(name, rates[name], cost)
                for name, cost in zip(costs, sample, strict=True)
            }
            for sample in zip(*costs.values(), strict=True)
        ] or [{}]
        self.of_hosts = [name for name in costs if rates[name].element in OF_HOSTS]
        self.of_network = [name for name in costs if name not in self.of_hosts]

    def _process(self, name: str, rate: Rate, cost: FaultCost) -> FaultProcess:
        per_s = self._counts[name] / rate.mtbf_hours / _S_PER_HOUR
        return FaultProcess(per_s, (rate.lasts_ps or 0) / SECOND, cost)

    @property
    def network(self) -> str:
        fabric = self.cluster.scenario.fabric
        return f"{fabric.kind}, {fabric.planes} x {format_rate(fabric.link_rate_bps)}"

    def shares(self, without: Sequence[str] = ()) -> list[float]:
        """The goodput by seed, if those kinds of fault never came."""
        return [
            self._share([h for n, h in processes.items() if n not in without])
            for processes in self._by_seed
        ]

    def _share(self, processes: Sequence[FaultProcess]) -> float:
        every_s = (self.cluster.scenario.workload.checkpoint_every_ps or 0) / SECOND
        return useful_share(processes, self.step_s, every_s)

    def shift(self, costs: Mapping[str, FaultCost], rates: Mapping[str, Rate]) -> float:
        """What the first seed's goodput gains, if some kinds have these costs or rates instead."""
        usual, rates = self._by_seed[0], {**self._rates, **rates}
        moved = [self._process(n, rates[n], costs.get(n, each.cost)) for n, each in usual.items()]
        return self._share(moved) - self._share(list(usual.values()))

    @property
    def goodput(self) -> Interval:
        return interval(self.shares())

    @property
    def steps_per_hour(self) -> Interval:
        return interval([share * _S_PER_HOUR / self.step_s for share in self.shares()])

    def lost_to(self, names: Sequence[str]) -> Interval:
        pairs = zip(self.shares(names), self.shares(), strict=True)
        return interval([spared - faulted for spared, faulted in pairs])

    def restarts_per_day(self, names: Sequence[str]) -> float:
        return _S_PER_DAY * fmean(kills_per_s([each[n] for n in names]) for each in self._by_seed)

    def _key(self) -> dict[str, object]:
        return {"gpus": self.cluster.gpus, "transport": self.cluster.transport}

    def row(self) -> dict[str, object]:
        return {
            **self._key(),
            "network": self.network,
            "step_s": self.step_s,
            **columns_of("goodput", self.goodput),
            **columns_of("lost_to_network", self.lost_to(self.of_network)),
            **columns_of("steps_per_hour", self.steps_per_hour),
            "host_restarts_per_day": self.restarts_per_day(self.of_hosts),
            "network_restarts_per_day": self.restarts_per_day(self.of_network),
        }

    def fault_rows(self) -> Iterator[dict[str, object]]:
        for name, count in self._counts.items():
            processes = [each[name] for each in self._by_seed]
            fatal = [each.cost for each in processes if each.cost.kills]
            yield self._key() | {
                "fault": name,
                "elements": count,
                "per_day": processes[0].per_s * _S_PER_DAY,
                "kills": fmean(each.cost.kills for each in processes),
                "down_s": fmean(cost.down_s for cost in fatal) if fatal else None,
                "stall_s": fmean(each.cost.stall_s for each in processes),
                "slowdown": fmean(each.cost.slowdown for each in processes),
                "goodput_lost": self.lost_to([name]).mean,
            }
