"""The ops that make up a training step."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Annotated, Literal, get_args

from pydantic import ConfigDict, Field

from twin.scenario.fabric.section import MAX_GPUS
from twin.scenario.htsim.triggers import FlowTriggers
from twin.scenario.kinds import Kinds
from twin.scenario.model import SettingsModel, gives
from twin.scenario.notation import FILE, NOT_EMPTY, choice, fraction, integer, number, size, time
from twin.scenario.workload.ranks import RANKS
from twin.scenario.workload.tuning import PROTOCOL
from workloads.channels import Protocol
from workloads.dispatch import DISPATCHERS

ALGORITHMS = {
    "all_reduce": ("ring", "tree", "nvls", "direct", "hierarchical"),
    "reduce_scatter": ("ring", "direct", "hierarchical"),
    "all_gather": ("ring", "direct", "hierarchical"),
    "all_to_all": ("direct",),
}
"""The algorithms of each collective."""

_RANK = integer(0, MAX_GPUS - 1)
_MAX_EXPERTS = 2**16


class RankedOp(SettingsModel):
    op: str
    ranks: Annotated[tuple[range, ...] | None, RANKS] = None
    """The ranks that take part, in order and each once: 3, 0-7, "0-3,8-11" or a list. By default
    all."""

    def members(self, gpus: int) -> Sequence[int]:
        """The ranks that take part, in order."""
        if self.ranks is None:
            return range(gpus)
        return self.ranks[0] if len(self.ranks) == 1 else tuple(chain(*self.ranks))


class GroupedOp(RankedOp):
    group_size: Annotated[int | None, integer(1, MAX_GPUS)] = None
    """Cuts the ranks into consecutive groups, which each run the op. It must divide their number.
    By default one group."""

    def ranks_per_group(self, gpus: int) -> int:
        return self.group_size or len(self.members(gpus))


class ComputeOp(RankedOp):
    """Time on the GPU, with no traffic."""

    op: Literal["compute"] = "compute"
    time_ps: Annotated[int, time()]
    """The mean time, such as 500us."""
    jitter: Annotated[float, fraction()] = 0.0
    """The standard deviation of each rank's normal draw, as a fraction of `time`."""


class CollectiveOp(GroupedOp):
    """A collective operation of NCCL's."""

    model_config = ConfigDict(
        json_schema_extra={
            "anyOf": [
                {"properties": {"op": {"const": op}, "algorithm": {"enum": [*offered, None]}}}
                for op, offered in ALGORITHMS.items()
            ],
            "not": {
                "allOf": [
                    {"anyOf": [gives("chunk"), gives("protocol")]},
                    {"properties": {"op": {"const": "all_to_all"}}},
                ]
            },
        }
    )

    op: Literal["all_reduce", "reduce_scatter", "all_gather", "all_to_all"]
    size_bytes: Annotated[int, size()]
    """The whole buffer of one rank, as nccl-tests prints it."""
    algorithm: Annotated[str | None, choice(*ALGORITHMS["all_reduce"])] = None
    """Only all_reduce has tree and nvls, and all_to_all is always direct. By default NCCL's tuner
    chooses, and the ideal library runs a ring."""
    protocol: Annotated[Protocol | None, PROTOCOL] = None
    """As `workload.protocol`, for this op. Not for all_to_all."""
    chunk_bytes: Annotated[int | None, size()] = None
    """The largest piece in which data is pipelined. Not for all_to_all. By default NCCL's, and
    128KiB in the ideal library."""


class MoeOp(GroupedOp):
    """A mixture-of-experts layer: each rank dispatches its tokens, and a combine brings them
    back."""

    op: Literal["moe"] = "moe"
    tokens: Annotated[int, integer(1, 2**24)]
    """The tokens of one rank."""
    hidden: Annotated[int, integer(1, 2**20)]
    """The hidden size. Each copy of a token takes 2 bytes for each in bf16."""
    experts: Annotated[int, integer(1, _MAX_EXPERTS)]
    """The experts of one group."""
    top_k: Annotated[int, integer(1, _MAX_EXPERTS)]
    """The experts that each token goes to, up to `experts`."""
    skew: Annotated[float, number(1, _MAX_EXPERTS)] = 1.1
    """The busiest rank's load over the mean. With h = min(ranks in a group, experts), it is at most
    h x min(top_k, ⌈experts / h⌉) / top_k, and the default shrinks to fit."""
    dispatch: Annotated[str, choice(*DISPATCHERS)] = "all_to_all"
    """How tokens reach their experts: a copy for each, or by DeepEP's kernels."""
    dispatch_precision: Literal["bf16", "fp8"] = "bf16"
    """The precision in which they do. Results come back in bf16."""
    expert_groups: Annotated[int | None, integer(1, _MAX_EXPERTS)] = None
    """Equal groups of consecutive experts. It goes with `groups_per_token`, and needs `deepep`."""
    groups_per_token: Annotated[int | None, integer(1, _MAX_EXPERTS)] = None
    """A token's experts come from so many of those groups at most."""


class PermutationOp(GroupedOp):
    """Every rank sends to one other of its group, and receives from one. The seed picks the pairs,
    once for the run."""

    op: Literal["permutation"] = "permutation"
    size_bytes: Annotated[int, size()]
    """What each rank sends."""


class FlowSpec(SettingsModel):
    """One transfer."""

    source: Annotated[int, _RANK] = Field(alias="from")
    """The rank that sends."""
    destination: Annotated[int, _RANK] = Field(alias="to")
    """The rank that receives."""
    size_bytes: Annotated[int, size()]
    """What is sent."""
    start_ps: Annotated[int, time()] = 0
    """The delay from the start of the op."""


@dataclass(frozen=True)
class SourceFile:
    """A file as it was when the scenario was loaded, so that a saved copy is the one that ran."""

    name: str = field(compare=False)
    content: bytes = field(repr=False)
    hooks: tuple[FlowTriggers, ...] = field(default=(), repr=False)
    """Each flow's triggers, if the file has any."""


class FlowsOp(SettingsModel):
    """Transfers that are listed one by one."""

    model_config = ConfigDict(json_schema_extra={"oneOf": [gives("list"), gives("file")]})

    op: Literal["flows"] = "flows"
    flows: Annotated[tuple[FlowSpec, ...], NOT_EMPTY] = Field(default=(), alias="list")
    """The transfers."""
    file: Annotated[SourceFile | None, FILE] = None
    """In place of `list`: an htsim connection matrix (.cm)."""


Op = ComputeOp | CollectiveOp | MoeOp | PermutationOp | FlowsOp
OPS = Kinds[Op](*get_args(Op), tag="op")
