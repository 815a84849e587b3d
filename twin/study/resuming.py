"""Which actors a resumed run gets."""

from collections import Counter
from dataclasses import replace

from twin.engine.layout import Layout
from twin.engine.partition import Share, shares_of
from twin.engine.simulation import Snapshot
from twin.fabric.topology import Topology
from twin.study.checkpoints import Plan
from twin.telemetry.errors import OptionError


def layout_to_resume(plan: Plan, snapshot: Snapshot | None, asked: Layout) -> Layout:
    """The run's own, unless flags ask for the same shards to be hosted elsewhere."""
    own, topology = plan.layout, Topology(plan.scenario.fabric)
    if asked == Layout():
        return own
    shares = snapshot.shares if snapshot else None
    if shares is None and (own.ray_address is None or own.has_counts):
        shares = shares_of(topology, own)
    if shares is None:  # It was to fit itself to a cluster, and none of its shards was saved.
        return asked
    counts: Counter[str] = Counter(share.role for share in shares)
    if not asked.local and not asked.has_counts:
        nics, switches, mixed = (counts.get(role) for role in ("nic", "switch", "mixed"))
        return replace(asked, nic_actors=nics, switch_actors=switches, mixed_actors=mixed)
    if Counter(share.role for share in shares_of(topology, asked)) != counts:
        raise OptionError(
            f"the run was started with {_flags(own, shares)}, and its shards cannot be cut anew; "
            "leave out the flags that choose actors"
        )
    return asked


def _flags(layout: Layout, shares: list[Share]) -> str:
    if layout.local and not layout.has_counts:
        return "--local"
    counts = Counter(share.role for share in shares)
    return " ".join(f"--{role}-actors {count}" for role, count in counts.items())
