"""One run, at either fidelity, from starting its hosts to its outcome."""

import importlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from actors import Group, Spec, open_group
from twin.engine import hosting, observation, plan, snapshots
from twin.engine.driver.loop import Driver
from twin.engine.layout import Layout
from twin.engine.packet import lookahead, partition
from twin.engine.packet.capture import Watch
from twin.engine.packet.parts import declare_kernels
from twin.engine.packet.shard import PacketShard, load_kernels
from twin.engine.protocol import Engine, EngineShard
from twin.engine.results import FineCounts, Outcome, PortStats, Update
from twin.engine.snapshots import SnapshotError
from twin.jit import Entry
from twin.scenario import Scenario
from twin.scenario.workload.gpu_memory import memory_warnings
from twin.scenario.workload.gpu_peak import peak_warnings

if TYPE_CHECKING:
    from twin.engine.closeups.shard import HybridShard

_CUT_SHORT = (
    "a fault made a close-up resend more than its budget allows, so the steps that it slowed may "
    "really take longer; check a smaller version with `fidelity: packet`"
)
_UNUSED_FABRIC = (
    "no byte crossed the fabric for this job, so no fault of the network could matter to it: none "
    "of its ops sends from one node to another, and GPUs of one node talk over NVLink"
)
_ROLES = {"nic": "NIC", "switch": "switch", "mixed": "mixed"}


def kernels_cached() -> bool:
    return all(entry.is_cached() for entry in Entry.declared)


@dataclass(frozen=True)
class Snapshot:
    """A run between two updates. It is data only, which only the same version can restore."""

    roles: list[str]
    driver: bytes
    shards: list[bytes]


def _restored(build: Callable[[], PacketShard], saved: bytes) -> PacketShard:
    """An actor that raised would count as the twin's failure, and not as bad input."""
    shard = build()
    try:
        return snapshots.restore(saved, shard)
    except SnapshotError as error:
        shard.mismatch = str(error)
        return shard


class Simulation:
    """Making one checks its layout. Entering it starts the actors and builds the shards.

    Between two updates the shards stand still, and can be looked at or given other faults.
    """

    group: Group[PacketShard]
    _shards: Engine
    outcome: Outcome
    """Set once `updates` has ended."""
    note: Callable[[str], None] = staticmethod(lambda remark: None)
    """Is told what a Ray cluster keeps the run waiting for."""
    is_restorable = True
    """Whether it can go on from a snapshot of itself."""

    def __init__(
        self,
        scenario: Scenario,
        layout: Layout,
        watch: Watch | None = None,
        snapshot: Snapshot | None = None,
    ) -> None:
        """With a snapshot, the run goes on from there, with the shards that it had."""
        self._layout, self._watch = layout, watch
        self.reset(scenario, snapshot)

    def reset(self, scenario: Scenario, snapshot: Snapshot | None) -> None:
        """Go back to the snapshot, or to the start, so as to be entered again."""
        self._scenario, layout, watch = scenario, self._layout, self._watch
        self._topology, self._snapshot = scenario.fabric.topology, snapshot
        self._program = plan.program_of(scenario)
        cut = Layout.with_roles(snapshot.roles) if snapshot else layout
        if cut == Layout():
            cut = hosting.layout_here(scenario, self._program)
        self._shares = partition.shares_of(self._topology, cut, self._program)
        self._sizes_itself = (
            layout.ray_address is not None and not layout.has_counts and not snapshot
        )
        self._driver = Driver(scenario, self._program, watch)
        declare_kernels(scenario.transport)
        self._is_hybrid = scenario.fidelity == "hybrid"
        if self._is_hybrid:
            # Imported late, so that a packet run neither compiles nor loads its kernels.
            importlib.import_module("twin.engine.closeups.shard")
        if snapshot:
            if len(snapshot.shards) != (1 if self._is_hybrid else len(self._shares)):
                raise SnapshotError("it has another number of shards")
            self._driver = snapshots.restore(snapshot.driver, self._driver)
        self._stack = ExitStack()

    @property
    def idle_bytes(self) -> int:
        """The memory that the shards take only because of how they are cut."""
        shares = [] if self._is_hybrid else self._shares
        return sum(hosting.idle_bytes(self._topology, each) for each in shares)

    @property
    def description(self) -> str:
        if self._layout.local:
            return "one process"
        if self._sizes_itself:
            return "as many actors as the work and the cluster's free CPUs call for"
        counts = Counter(_ROLES[share.role] for share in self._shares).items()
        return " and ".join(f"{count} {role} actor{'s' * (count > 1)}" for role, count in counts)

    @property
    def ready_s(self) -> float:
        return self.group.ready_s

    @property
    def shards(self) -> Engine:
        """The engine, for a caller that steps it itself, in place of `updates`."""
        return self._shards

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            slots = None
            if self._layout.ray_address is not None:
                fixed = None if self._sizes_itself else self._shares
                self._shares, slots = stack.enter_context(
                    hosting.on_cluster(
                        self._scenario, self._program, self._layout, fixed, self.note
                    )
                )
                self._sizes_itself = False
            hybrid = self._flow_shard() if self._is_hybrid else None  # while Ray starts
            opening = open_group(
                self._specs(),
                lookahead.lookahead_ps(self._topology, self._shares, len(self._program.senders())),
                local=self._layout.local,
                ray_address=self._layout.ray_address,
                warm=partial(load_kernels, self._scenario.transport),
                slots=slots,
            )
            self.group = stack.enter_context(opening)
            if hybrid:
                self._shards = self._driver.group = hybrid
                hybrid.calibrator.group = self.group
            else:
                self._shards = self._driver.group = self._driver.packet_group = self.group
            if self._snapshot and not self._is_hybrid:
                for mismatch in filter(None, self.group.call(PacketShard.snapshot_mismatch)):
                    raise SnapshotError(mismatch)
            self._snapshot = None
            self._stack = stack.pop_all()
        return self

    def _flow_shard(self) -> "HybridShard":
        """The flow model stays in this process, and the actors take its close-ups."""
        from twin.engine.closeups.shard import open_shard

        saved = self._snapshot.shards[0] if self._snapshot else None
        return open_shard(self._scenario, self._program, self._shares, saved)

    def _specs(self) -> list[Spec[PacketShard]]:
        if self._is_hybrid:
            return [Spec(share.role, None) for share in self._shares]
        config = self._scenario.engine_config
        build = partial(PacketShard, config, self._program, self._shares, self._watch)
        builds = [partial(build, index) for index in range(len(self._shares))]
        if self._snapshot:
            pairs = zip(builds, self._snapshot.shards, strict=True)
            builds = [partial(_restored, *pair) for pair in pairs]
        return [Spec(share.role, build) for share, build in zip(self._shares, builds, strict=True)]

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def updates(self) -> Iterator[Update]:
        self.outcome = yield from self._driver.run()
        self.outcome.warnings.extend(memory_warnings(self._scenario))
        self.outcome.warnings.extend(peak_warnings(self._scenario))
        if not plan.uses_fabric(self._scenario):
            self.outcome.warnings.append(_UNUSED_FABRIC)
        elif getattr(self._shards, "is_cut_short", False):
            self.outcome.warnings.append(_CUT_SHORT)

    def hold_at(self, time_ps: int) -> None:
        """Let the next updates go no further than this, though the run's end may."""
        self._driver.hold_ps = time_ps

    def amend(self, scenario: Scenario) -> None:
        """Go on with other faults, which must be the same as the old before the last update's time.

        The run is then the one that the new scenario gives from the start.
        """
        self._scenario = scenario
        self._driver.amend(scenario)

    def port_stats(self, count: int = 16) -> PortStats:
        """The ports' counters, with the `count` worst by each measure. It costs time per port."""
        port_stats = [
            each for some in self._shards.call(EngineShard.port_stats, count) for each in some
        ]
        return observation.combined(self._topology, port_stats, count)

    def fine_counts(self) -> list[FineCounts]:
        """Counts by the microsecond around the first faults and repairs."""
        return observation.added_up(self._shards.call(EngineShard.fine_counts))

    def snapshot(self) -> Snapshot:
        """Save the run between two updates, but not after the one with `Update.is_last`."""
        roles: list[str] = [share.role for share in self._shares]
        return Snapshot(
            roles, snapshots.save(self._driver), self._shards.call(EngineShard.snapshot)
        )
