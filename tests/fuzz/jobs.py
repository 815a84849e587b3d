"""Draws the ops of a step."""

from tests.fuzz.dice import size, time

_ALGORITHMS = {
    "all_reduce": ("ring", "tree", "direct"),
    "reduce_scatter": ("ring", "direct"),
    "all_gather": ("ring", "direct"),
}


def _members(dice, gpus, least_group):
    """The keys that choose ranks and groups, how many ranks that is, and how many in a group."""
    keys, count = {}, gpus
    if dice.chance(0.35):
        count = dice.randint(2, gpus)
        keys["ranks"] = dice.sample(range(gpus), count)
    if dice.chance(0.3):
        sizes = [n for n in range(least_group, count + 1) if count % n == 0]
        keys["group_size"] = dice.choice(sizes)
    return keys, count, keys.get("group_size", count)


def _size_bytes(dice, most_bytes, mtu_bytes):
    if dice.chance(0.12):
        return dice.pick(1, 2, 3, 7, mtu_bytes - 1, mtu_bytes, mtu_bytes + 1)
    return dice.spread(max(1, most_bytes / 6), most_bytes)


def _flows(dice, gpus, budget_bytes, mtu_bytes, rtt_ps):
    count, sink = dice.spread(1, 12), dice.randrange(gpus) if dice.chance(0.5) else None
    rows = []
    for _ in range(count):
        to = dice.randrange(gpus) if sink is None else sink
        row = {"from": (to + dice.randrange(1, gpus)) % gpus, "to": to}
        row["size"] = size(_size_bytes(dice, budget_bytes / count, mtu_bytes))
        rows.append(row | dice.some(0.3, start=time(dice.spread(1, 4 * rtt_ps))))
    return {"op": "flows", "list": rows}


def _moe(dice, gpus, budget_bytes):
    keys, count, group = _members(dice, gpus, 1)
    experts, tokens = dice.randint(1, 3 * group), dice.spread(1, 40)
    top_k, hosts = dice.randint(1, min(experts, 3)), min(group, experts)
    most_skew = hosts * min(top_k, -(-experts // hosts)) / top_k
    hidden = dice.spread(1, budget_bytes / (4 * count * tokens * top_k))
    keys |= dice.some(0.6, skew=int(100 * dice.uniform(1, most_skew)) / 100)
    shape = {"tokens": tokens, "hidden": hidden, "experts": experts, "top_k": top_k}
    return {"op": "moe"} | shape | keys


def _collective(dice, name, gpus, budget_bytes, mtu_bytes):
    keys, count, _ = _members(dice, gpus, 2 if name == "permutation" else 1)
    size_bytes = _size_bytes(dice, budget_bytes / count / (1 + (name == "all_reduce")), mtu_bytes)
    if name in _ALGORITHMS:
        keys["algorithm"] = dice.choice(_ALGORITHMS[name])
        keys |= dice.some(0.6, chunk=size(size_bytes / dice.spread(1, 2 * count + 8)))
    return {"op": name, "size": size(size_bytes)} | keys


def _left_to_nccl(dice, op, has_nvls):
    if op.get("algorithm") not in ("ring", "tree"):
        return op
    op = {key: op[key] for key in op if key not in ("algorithm", "chunk") or dice.chance(0.6)}
    if op["op"] == "all_reduce" and has_nvls and dice.chance(0.3):
        return op | {"algorithm": "nvls"}
    return op | dice.some(0.5, protocol=dice.pick("ll", "ll128", "simple"))


def draw_library(dice, work, fabric, rtt_ps):
    """Returns the work under a library. Its launch is short, so that faults meet its traffic."""
    step = work["step"]
    exchanges = any(op["op"] in ("all_to_all", "moe") for op in step)
    calls = exchanges or any(op.get("algorithm") in ("ring", "tree") for op in step)
    if not calls or dice.chance(0.3):
        return work | {"library": "ideal"}
    keys = {"launch_time": time(dice.spread(1, rtt_ps))}
    if fabric.nodes > 1:
        keys |= dice.some(0.5, host_delay=time(dice.spread(1, rtt_ps / 4)))
        if exchanges and fabric.gpus_per_host > 1:
            keys |= dice.some(0.2, pxn=False)
    step = [_left_to_nccl(dice, op, fabric.gpus_per_node > 1) for op in step]
    return work | keys | {"step": step}


def draw_compute(dice, gpus, rtt_ps):
    keys = dice.some(0.4, jitter=f"{dice.randint(1, 30)}%")
    keys |= dice.some(0.2, ranks=dice.sample(range(gpus), dice.randint(1, gpus)))
    return {"op": "compute", "time": time(dice.spread(rtt_ps / 3, 4 * rtt_ps))} | keys


def draw_traffic(dice, gpus, budget_bytes, mtu_bytes, rtt_ps):
    """An op that sends up to about that many bytes in all."""
    name = dice.pick(
        *_ALGORITHMS, "all_reduce", "all_to_all", "permutation", "moe", "flows", "flows"
    )
    if name == "flows":
        return _flows(dice, gpus, budget_bytes, mtu_bytes, rtt_ps)
    if name == "moe":
        return _moe(dice, gpus, budget_bytes)
    return _collective(dice, name, gpus, budget_bytes, mtu_bytes)


def draw_shift(dice, gpus, budget_bytes):
    """Each GPU sends to the one so many further on, which can fill every link of a ring."""
    shift, each = dice.randint(max(1, gpus // 3), gpus // 2), size(budget_bytes / gpus)
    rows = [{"from": gpu, "to": (gpu + shift) % gpus, "size": each} for gpu in range(gpus)]
    return {"op": "flows", "list": rows}
