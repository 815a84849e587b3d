"""Fits a close-up to the actors that a run has."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from actors import Spec
from twin.engine.closeups.experiment import Experiment
from twin.engine.layout import Layout
from twin.engine.packet import lookahead, partition
from twin.engine.packet.partition import Partition
from twin.engine.packet.shard import PacketShard


def _shares_like(actors: Sequence[Partition], experiment: Experiment) -> list[Partition]:
    """Actors that it is too small for get nothing. Making it larger would change its results."""
    fabric, counts = experiment.scenario.fabric, Counter(share.role for share in actors)
    layout = Layout(
        nic_actors=min(counts["nic"], fabric.nodes) or None,
        switch_actors=min(counts["switch"], fabric.planes) or None,
        mixed_actors=min(counts["mixed"], fabric.nodes, fabric.planes) or None,
    )
    busy = partition.shares_of(fabric.topology, layout, experiment.program)
    left = {role: iter([share for share in busy if share.role == role]) for role in counts}
    return [next(left[each.role], Partition(each.role, range(0), ())) for each in actors]


def specs_for(
    experiment: Experiment, actors: Sequence[Partition]
) -> tuple[list[Spec[PacketShard]], int]:
    """A shard of the experiment for each actor, and the shards' lookahead."""
    shares = _shares_like(actors, experiment)
    config = experiment.scenario.engine_config
    build = partial(PacketShard, config, experiment.program, shares, None)
    specs = [Spec(share.role, partial(build, index)) for index, share in enumerate(shares)]
    return specs, lookahead.lookahead_ps(experiment.scenario.fabric.topology, shares)
