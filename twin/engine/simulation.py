"""One run of the packet engine, from starting its hosts to its outcome."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Self

from actors import Group, Spec, open_group
from twin.engine import partition, plan
from twin.engine.driver import Driver
from twin.engine.layout import Layout
from twin.engine.results import Outcome, Update
from twin.engine.shard import PacketShard, load_kernels
from twin.engine.taps import Watch
from twin.fabric.topology import Topology
from twin.jit import Entry
from twin.scenario import Scenario, ScenarioError

_ROLES = {"nic": "NIC", "switch": "switch", "mixed": "mixed"}


def kernels_cached() -> bool:
    return all(entry.is_cached() for entry in Entry.declared)


class Simulation:
    """Making one checks that the run can work. Entering it starts its actors and builds its shards."""

    group: Group
    outcome: Outcome
    """Once `updates` has ended."""

    def __init__(
        self, scenario: Scenario, layout: Layout, watch: Watch | None = None, tap: int = 0
    ) -> None:
        self._scenario, self._layout, self._watch, self._tap = scenario, layout, watch, tap
        self._topology = Topology(scenario.fabric)
        self._shares = partition.shares_of(self._topology, layout)
        self._program = plan.program_of(scenario)
        if scenario.workload.duration_ps and len(self._program.ranks()) == 0:
            raise ScenarioError(
                "workload.duration: a step takes no time, so it would never be over"
            )
        self._stack = ExitStack()

    @property
    def description(self) -> str:
        if self._layout.local:
            return "one process"
        counts = Counter(_ROLES[share.role] for share in self._shares).items()
        return " and ".join(f"{count} {role} actor{'s' * (count > 1)}" for role, count in counts)

    @property
    def ready_s(self) -> float:
        return self.group.ready_s

    def __enter__(self) -> Self:
        build = partial(PacketShard, self._scenario, self._program, self._shares, self._watch)
        opening = open_group(
            [Spec(share.role, partial(build, index)) for index, share in enumerate(self._shares)],
            partition.lookahead_ps(self._topology, self._shares),
            local=self._layout.local,
            ray_address=self._layout.ray_address,
            warm=load_kernels,
            tap=self._tap,
        )
        self.group = self._stack.enter_context(opening)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def updates(self) -> Iterator[Update]:
        self.outcome = yield from Driver(
            self._scenario, self._program, self.group, self._watch
        ).run()
