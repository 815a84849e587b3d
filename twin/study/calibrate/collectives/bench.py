"""Runs one collective on a scenario's healthy cluster, as nccl-tests does."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import numpy as np

from twin.engine.estimate import estimate
from twin.errors import ScenarioError
from twin.runs.versions import run_in_memory
from twin.scenario import CollectiveOp, Scenario, Workload
from twin.scenario.problems import Problems
from twin.scenario.workload.library import LibraryKeys, Usage, library_of, resolve_library
from twin.scenario.workload.placement import PlacementKeys
from twin.scenario.workload.rank_map import RankMap
from twin.scenario.workload.training_program import cluster_of
from twin.telemetry.wording import counted
from twin.units import SECOND, format_size
from workloads import Call, Collective, Groups, Program
from workloads.channels import spread_of
from workloads.nccl import Nccl
from workloads.program import Role
from workloads.timing import CriticalPath

Settings = Mapping[str, Any]
"""Values for the attributes of `LibraryKeys`."""
_STEPS = 3
_LONGEST_RUN_S = 0.7
"""A call that is estimated to cost more as packets is run at hybrid fidelity."""


class Shape(NamedTuple):
    """A collective, and how its ranks lie on the cluster."""

    op: str
    ranks: int
    nodes: int
    ranks_per_host: int
    hosts: tuple[int, ...] = ()
    """The first GPU of each, where it is known which hosts the test had."""

    def __str__(self) -> str:
        op = self.op.replace("_", "-")
        return f"{op} on {self.ranks:,} GPUs in {counted(self.nodes, 'node')}"


def _short(host: str) -> str:
    return host.lower().partition(".")[0]


class Bench:
    """The scenario has no faults but its wiring file's. `tick` is told of each simulation."""

    def __init__(self, scenario: Scenario, tick: Callable[[int], None]) -> None:
        fabric, job = scenario.fabric, scenario.workload
        self.fabric, self._tick, self.gpu = fabric, tick, job.named_gpu(fabric)
        self._scenario = scenario.model_copy(
            update={"other_jobs": {}, "around_faults_ps": None, "payload": False}
            | {"clustermapper": None, "transport": scenario.transport.under_nccl(fabric)}
        )
        self._rates = cluster_of(fabric, scenario.transport.mtu_bytes)
        self._used_per_node = job.used_per_node(fabric)
        firsts = PlacementKeys().gpus(fabric)[:: fabric.gpus_per_host].tolist()
        self._firsts, self.working_gpus = tuple(firsts), len(firsts) * fabric.gpus_per_host
        by_node = groupby(firsts, lambda gpu: gpu // fabric.gpus_per_node)
        self._hosts_by_node = sorted((list(own) for _, own in by_node), key=len, reverse=True)
        """The first GPU of each host that can work. The fullest nodes come first."""
        self.settings = self.settings_of(scenario)
        """What holds for every call, unless its own settings say otherwise."""
        self._groups: dict[Shape, Groups] = {}
        self._estimates_s: dict[Hashable, float] = {}
        self._times_s: dict[Hashable, float] = {}
        self.used_hybrid = False
        """Whether any call was too large for the scenario's own fidelity."""

    def settings_of(self, scenario: Scenario) -> Settings:
        """With the defaults of keys that its job leaves open, as it makes other calls."""
        job, calls = scenario.workload, {"all_reduce", "all_to_all"}
        keys = LibraryKeys(**{k: getattr(job, k) for k in LibraryKeys.model_fields if job.given(k)})
        usage = Usage(calls, 2, self.gpu)
        return dict(resolve_library(keys, usage, self.fabric, (), Problems(), ()))

    @cached_property
    def named_hosts(self) -> dict[str, int]:
        """The first GPU of each host that can work, by its name without a domain."""
        names = {gpu: _short(self._scenario.own_names.host_of(gpu) or "") for gpu in self._firsts}
        counts = Counter(names.values())
        return {name: gpu for gpu, name in names.items() if name and counts[name] == 1}

    def shape(
        self, op: str, ranks: int, ranks_per_host: int | None, names: Sequence[str] = ()
    ) -> Shape:
        """A test ran on the hosts that it names. If the scenario does not know them, it is taken to
        have filled as few nodes as it could."""
        fabric = self.fabric
        per_host = min(ranks_per_host or ranks, fabric.gpus_per_host, ranks)
        hosts, sizes = -(-ranks // per_host), [len(each) for each in self._hosts_by_node]
        known = self.named_hosts if names else {}
        own = tuple(dict.fromkeys(known[name] for name in map(_short, names) if name in known))
        if hosts == len(self._firsts) or len(own) == len(names) == hosts:
            own = own if len(own) == hosts else self._firsts
            nodes = {gpu // fabric.gpus_per_node for gpu in own}
            return Shape(op, ranks, len(nodes), per_host, own)
        for gpus in (self._used_per_node, fabric.gpus_per_node):
            totals = np.minimum(sizes, max(gpus // fabric.gpus_per_host, 1)).cumsum()
            if totals[-1] >= hosts:
                return Shape(op, ranks, int(totals.searchsorted(hosts)) + 1, per_host)
        raise ScenarioError(
            f"a test on {ranks:,} GPUs in {counted(hosts, 'host')}, where the scenario has "
            f"{self.working_gpus:,} in {sum(sizes):,}"
        )

    def _group(self, shape: Shape) -> Groups:
        """The nodes give a host each in turn, so that they are filled evenly."""
        if shape not in self._groups:
            turns = zip_longest(*self._hosts_by_node[: shape.nodes])
            firsts = [gpu for turn in turns for gpu in turn if gpu is not None]
            firsts = [*shape.hosts] or sorted(firsts[: -(-shape.ranks // shape.ranks_per_host)])
            gpus = np.add.outer(firsts, np.arange(shape.ranks_per_host)).ravel()[: shape.ranks]
            self._groups[shape] = Groups(gpus, shape.ranks)
        return self._groups[shape]

    def _job(self, shape: Shape, size_bytes: int, settings: Settings) -> Workload:
        op = CollectiveOp.model_validate({"op": shape.op, "size_bytes": size_bytes})
        members = self._group(shape).members
        gpus = RankMap("", members.tobytes(), tuple(members.tolist()))
        keys = {**self.settings, **settings, "steps": _STEPS, "step": (op,), "rank_map": gpus}
        return Workload().model_copy(update=keys | {"gpu": self._scenario.workload.gpu})

    def _parts(self, shape: Shape, size_bytes: int, settings: Settings) -> list[Collective]:
        keys = LibraryKeys.model_construct(**{**self.settings, **settings})
        call = Call(shape.op, self._group(shape), size_bytes)  # type: ignore[arg-type]
        return library_of(keys, self.gpu, self.fabric).stages(call)[0]

    def _plan(self, shape: Shape, size_bytes: int, settings: Settings) -> tuple[Program, Hashable]:
        """The program, and a key that is equal for settings that make no difference to it."""
        parts = self._parts(shape, size_bytes, settings)
        role = Role(self._group(shape).members, range(len(parts)), [[]] * len(parts))
        return Program(parts, [role]), (shape, size_bytes, parts[0].algorithm, parts[0].channels)

    def choice(self, shape: Shape, size_bytes: int, settings: Settings) -> Hashable:
        """The algorithm and the protocol of a call."""
        first = self._parts(shape, size_bytes, settings)[0]
        return first.algorithm, first.channels and first.channels.protocol

    def channels(self, shape: Shape) -> int:
        """How many the twin's NCCL has for such a group."""
        library = library_of(LibraryKeys.model_construct(**self.settings), self.gpu, self.fabric)
        assert isinstance(library, Nccl)
        return library.channel_count(spread_of(self._group(shape), self.fabric.gpus_per_node, 1))

    def estimate_s(self, shape: Shape, size_bytes: int, settings: Settings) -> float:
        """By the critical path, which is up to a fifth off, and a hundred times as quick."""
        program, key = self._plan(shape, size_bytes, settings)
        if key not in self._estimates_s:
            self._estimates_s[key] = CriticalPath(program, self._rates).step_s()
        return self._estimates_s[key]

    def time_s(self, shape: Shape, size_bytes: int, settings: Settings) -> float:
        """By the simulator: the mean of calls in a row, without the first."""
        if (key := self._plan(shape, size_bytes, settings)[1]) not in self._times_s:
            job = self._job(shape, size_bytes, settings)
            scenario = self._scenario.model_copy(update={"workload": job})
            # A cable's fault counts only where it is known whether the test met it.
            scenario = scenario if shape.hosts else scenario.without_faults()
            if scenario.fidelity == "packet" and estimate(scenario).wall_s > _LONGEST_RUN_S:
                scenario, self.used_hybrid = (
                    scenario.model_copy(update={"fidelity": "hybrid"}),
                    True,
                )
            steps = run_in_memory(scenario, lambda _: self._tick(0)).steps
            if len(steps) < _STEPS:
                raise ScenarioError(
                    f"the twin's {shape} of {format_size(size_bytes)} fails on the healthy fabric, "
                    "so nothing can be fitted; run it to see why"
                )
            self._times_s[key] = float(steps[-1, 2] - steps[0, 2]) / (_STEPS - 1) / SECOND
            self._tick(1)
        return self._times_s[key]
