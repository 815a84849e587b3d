"""Draws a job for a network: a list of ops, or a small model."""

import json
from random import Random

from benchmarks.accuracy.case import Case, Entries

OPS = (
    *("all_reduce", "moe", "all_to_all", "permutation", "reduce_scatter", "tree"),
    *("flows", "all_gather", "direct", "ring", "all_to_all"),
)
_DENSE_OPS = ("moe", "all_to_all", "direct")
_OP_PACKETS = 8_000, 400_000
_TRIAL_BYTES = 2**22


def _log_uniform(dice: Random, low: float, high: float) -> float:
    return float(low * (high / low) ** dice.random())


def _flows(dice: Random, gpus: int, node: int, packets: float) -> Entries:
    """Some pairs and an incast, all between nodes."""
    ends = dice.sample(range(gpus), min(gpus, 40))
    count = len(ends) * 3 // 10
    sink, *sources = ends[2 * count : dice.randint(2 * count + 3, len(ends))]
    pairs = [*zip(ends[:count], ends[count:], strict=False), *((each, sink) for each in sources)]
    pairs = [(a, b if a // node != b // node else (b + node) % gpus) for a, b in pairs]
    mean_kb = 4.096 * packets / len(pairs)
    rows = [
        {"from": a, "to": b, "size": f"{mean_kb * dice.uniform(0.1, 1.9):.0f}kB"} for a, b in pairs
    ]
    return {"op": "flows", "list": rows}


def _op(name: str, network: Case, job: Entries, dice: Random) -> Entries:
    gpus, node = (network.entries["fabric"][key] for key in ("gpus", "gpus_per_node"))
    gpus //= 2 if "nodes" in job else 1
    packets = _log_uniform(dice, *_OP_PACKETS)
    if name == "flows":
        return _flows(dice, gpus, node, packets)
    # A NIC has QPs to all of a dense op's group, and each of them probes through an outage.
    sizes = [16, 16, 32] if name in _DENSE_OPS else [16, 32, 64, 128]
    op: Entries = {"op": name, "group_size": min(gpus, dice.choice(sizes))}
    if name == "moe":
        op |= {"hidden": 2048, "experts": 64, "top_k": 2, "skew": dice.choice([1.1, 1.5, 2.5])}
    elif name in ("ring", "tree", "direct"):
        op |= {"op": "all_reduce", "algorithm": name}
    elif name == "permutation":
        del op["group_size"]

    def sized(size_bytes: float) -> Entries:
        if name == "moe":
            return op | {"tokens": max(8, int(size_bytes) // 8192)}
        return op | {"size": f"{max(16, int(size_bytes) // 1024)}KiB"}

    trial = network.having(workload=job | {"step": [sized(_TRIAL_BYTES)]})
    return sized(_TRIAL_BYTES * packets / trial.estimate().data_packets)


def with_ops(network: Case, job: Entries, first_op: str, dice: Random) -> Case:
    compute = {
        "op": "compute",
        "time": dice.choice(["100us", "300us", "1ms"]),
        "jitter": dice.choice(["1%", "2%", "5%"]),
    }
    names = [first_op, *dice.sample(OPS, dice.randint(0, 1))]
    ops = [_op(name, network, job, dice) for name in names]
    return network.having(workload=job | {"step": [compute, *ops]})


def with_two_jobs(network: Case, job: Entries, first_op: str, dice: Random) -> Case:
    """Each has a random half of the nodes. The second sends all the time, or between computes."""
    gpus, node = (network.entries["fabric"][key] for key in ("gpus", "gpus_per_node"))
    nodes = dice.sample(range(gpus // node), gpus // node)
    own, other = (
        with_ops(network, job | {"nodes": ",".join(map(str, sorted(half)))}, op, dice)
        for half, op in ((nodes[::2], first_op), (nodes[1::2], dice.choice(OPS)))
    )
    theirs = other.entries["workload"]
    return own.having(other_jobs={"other": theirs | {"step": theirs["step"][dice.randrange(2) :]}})


def with_model(network: Case, job: Entries, dice: Random) -> Case:
    """The model is the widest whose step has no more packets than were drawn for it."""
    gpus, node = (network.entries["fabric"][key] for key in ("gpus", "gpus_per_node"))
    tp, pp = dice.choice([min(node, 4), min(node, 4), 2]), dice.choice([1, 2, 2, 4])
    pp = min(pp, gpus // tp // 2)
    parallel = {"tp": tp, "pp": pp, "dp": gpus // tp // pp}
    config: Entries = {"model_type": "llama", "num_hidden_layers": 4, "num_attention_heads": 8}
    if dice.random() < 0.5:
        config |= {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
        parallel["ep"] = min(parallel["dp"], dice.choice([4, 8]))
    job = job | {
        "model": "config.json",
        "parallel": parallel,
        "global_batch": parallel["dp"] * pp * dice.choice([1, 2]),
        "forward_time": dice.choice(["30us", "100us", "300us"]),
        "data_parallel": dice.choice(["sharded", "plain"]),
    }
    packets = _log_uniform(dice, 40_000, _OP_PACKETS[1])
    for hidden in (1024, 768, 512, 384, 256, 192, 128, 64):
        config |= {"hidden_size": hidden, "intermediate_size": 2 * hidden, "vocab_size": 1024}
        entries = network.entries | {"workload": job | {"sequence": hidden}}
        case = Case(entries, network.files | {"config.json": json.dumps(config)})
        if case.estimate().data_packets <= packets:
            break
    return case
