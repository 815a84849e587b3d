"""The `parallel` section of a workload: how a model is spread over its job's GPUs."""

from math import gcd
from typing import Annotated

from twin.scenario.fabric.section import MAX_GPUS
from twin.scenario.model import DERIVED, SettingsModel
from twin.scenario.notation import Notation, Reading, integer, shown
from twin.scenario.problems import Key, Problems
from workloads.training.architecture import Architecture
from workloads.training.job import PARTS_WITHOUT_LAYERS
from workloads.training.rank_order import MEGATRON

_SIZE = integer(1, MAX_GPUS)
_USUAL_TP, _USUAL_EP, _USUAL_WEIGHTS_PER_GPU = 8, 64, 4e9


_AXES = MEGATRON.split("-")


def _read_order(value: object, reading: Reading | None) -> str:
    axes = value.split("-") if isinstance(value, str) else []
    if not axes or len(set(axes) & set(_AXES)) != len(axes):
        raise ValueError(
            f"{shown(value)} is not an order like {MEGATRON}, which names each of those once"
        )
    return "-".join(axes)


_AXIS = f"({'|'.join(_AXES)})"
_ORDER = Notation(_read_order, {"type": "string", "pattern": f"^{_AXIS}(-{_AXIS})*$"}, str)


class Parallel(SettingsModel):
    """How the model is spread over GPUs, whose number is tp x cp x pp x dp."""

    tp: Annotated[int, _SIZE] = 1
    """Tensor parallelism: the GPUs that share each layer."""
    cp: Annotated[int, _SIZE] = 1
    """Context parallelism: the GPUs that share each sequence."""
    pp: Annotated[int, _SIZE] = 1
    """The stages of the pipeline."""
    dp: Annotated[int, _SIZE] = DERIVED
    """Data-parallel replicas. By default as many as the job's GPUs hold."""
    ep: Annotated[int, _SIZE] = 1
    """Expert parallelism: the groups of etp GPUs that share the experts. It divides dp or, in
    Megatron's order, ep x etp divides tp x cp x dp."""
    etp: Annotated[int | None, _SIZE] = None
    """Expert tensor parallelism: the GPUs that share each expert. It divides tp, and by default is
    tp."""
    vp: Annotated[int, _SIZE] = 1
    """Virtual stages: the parts of the model on each stage of an interleaved pipeline."""
    order: Annotated[str, _ORDER] = MEGATRON
    """How ranks count through the five sizes, the fastest first. One that is 1 may be left out. The
    default is Megatron's."""

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for name, size in self if name != "order" and size}


def usual_sizes(model: Architecture, gpus: int, gpus_per_node: int) -> dict[str, int]:
    """TP within a node, or else EP, and the fewest stages that leave a GPU a usual load."""
    ep = gcd(gpus, model.experts.count, _USUAL_EP) if model.experts else 1
    tp = 1 if model.experts else gcd(gpus, gpus_per_node, model.heads, _USUAL_TP)
    dense, routed = model.weights(range(model.layers))
    needed = (dense + routed / ep) / tp / _USUAL_WEIGHTS_PER_GPU
    possible = [pp for pp in range(1, model.layers + 1) if gpus % (tp * ep * pp) == 0]
    pp = next((pp for pp in possible if pp >= needed), possible[-1])
    return {"tp": tp, "pp": pp, "dp": gpus // (tp * pp), "ep": ep}


def resolve_parallel(
    sizes: Parallel, model: Architecture, gpus: int, key: Key, problems: Problems
) -> Parallel:
    replica = sizes.tp * sizes.cp * sizes.pp
    product = f"tp {sizes.tp} x cp {sizes.cp} x pp {sizes.pp}"
    if sizes.given("dp") and replica * sizes.dp != gpus:
        remedy = "change the sizes" if gpus % replica else f"make dp {gpus // replica}"
        problems.add(
            key,
            f"{product} x dp {sizes.dp} is {replica * sizes.dp} GPUs, but the job has {gpus}; "
            f"{remedy}, or give the job other GPUs with `nodes` or fabric.gpus",
        )
    elif gpus % replica:
        problems.add(key, f"{product} is {replica}, which does not divide the job's {gpus} GPUs")
    else:
        sizes = sizes.with_defaults(dp=gpus // replica)
        _check_folding(sizes, key, problems)
    for axis in _AXES:
        if axis not in sizes.order and (size := getattr(sizes, axis)) > 1:
            problems.add((*key, "order"), f"must have a place for {axis}, which is {size}")
    _check_model(sizes, model, key, problems)
    return sizes


def _check_folding(sizes: Parallel, key: Key, problems: Problems) -> None:
    """Megatron's expert layers deal out a stage's ranks anew, whatever TP and CP made of them."""
    tp, ep, etp = sizes.tp, sizes.ep, sizes.etp or sizes.tp
    axes = [axis for axis in sizes.order.split("-") if getattr(sizes, axis) > 1]
    can_fold, stage = axes == sorted(axes, key=_AXES.index), tp * sizes.cp * sizes.dp
    if tp % etp or ep * etp % tp:
        problems.add((*key, "etp"), f"must divide tp, {tp}, which must divide ep x etp, {ep * etp}")
    elif etp < tp and not can_fold:
        problems.add((*key, "etp"), f"needs the order {MEGATRON}, unless it is tp")
    elif etp < tp and stage % (ep * etp):
        problems.add((*key, "ep"), f"times etp must divide tp x cp x dp, {stage}")
    elif etp == tp and (replicas := sizes.dp * (sizes.cp if can_fold else 1)) % ep:
        name = "dp" if replicas == sizes.dp else "dp x cp"
        hint = "; for experts that TP does not split, give etp: 1"
        is_folded = can_fold and stage % ep == 0 == ep % tp
        problems.add(
            (*key, "ep"), f"must divide {name}, {replicas}; {ep} does not{hint * is_folded}"
        )


def _check_model(sizes: Parallel, model: Architecture, key: Key, problems: Problems) -> None:
    if model.experts is None and sizes.ep > 1:
        problems.add((*key, "ep"), "must be 1, since the model has no experts")
    elif model.experts and model.experts.count % sizes.ep:
        count = model.experts.count
        problems.add((*key, "ep"), f"must divide the model's {count} experts; {sizes.ep} does not")
    if model.heads % sizes.tp:
        problems.add(
            (*key, "tp"),
            f"must divide the model's {model.heads} attention heads; {sizes.tp} does not",
        )
    if sizes.vp > 1 and sizes.pp == 1:
        problems.add((*key, "vp"), "needs a pipeline to interleave; give pp, or leave it out")
    elif sizes.pp * sizes.vp > model.layers + PARTS_WITHOUT_LAYERS:
        stages = f"{sizes.pp}" if sizes.vp == 1 else f"pp {sizes.pp} x vp {sizes.vp}"
        problems.add(
            (*key, "pp"),
            f"{stages} stages are more than the model's {model.layers} layers, its embedding and "
            "its head",
        )
