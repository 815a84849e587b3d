"""From a seed to a scenario, with what may be expected of it."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML

from tests.fuzz import arithmetic, jobs, networks, storms, transports
from tests.fuzz.dice import Dice, time
from twin.engine.estimate import estimate
from twin.scenario import Scenario, load

# The lengths share no factor, so any ROUND seeds in a row have every combination of the three.
_TRANSPORTS = ("mrc", "roce", "uet", "infiniband", "mrc")
_FABRICS = ("multiplane", "clos3", "cabled", "clos4", "multiplane", "rail", "zcube")
_FIDELITIES = (*["packet"] * 5, "hybrid")
ROUND = len(_TRANSPORTS) * len(_FABRICS) * len(_FIDELITIES)

_PATIENCE = 200
"""How many times the length of its storm and its work a job may take to get going again."""
_PATIENCE_IF_SCARRED = 50
"""A job that a permanent fault has cut off waits all of it out, and may probe all the while."""


@dataclass(frozen=True)
class Case:
    document: dict
    scenario: Scenario
    is_impatient: bool = False
    """The job's timeout is too short for its storm."""
    patience_ps: int = 0
    """The time within which a job must get going again, if any path is left."""
    other_layout: dict | None = None

    def save(self, folder):
        """Returns the path of a scenario that `twin run` takes."""
        path, document = Path(folder, f"seed-{self.scenario.seed}.yaml"), self.document
        if wiring := self.scenario.fabric.wiring:
            path.with_suffix(".csv").write_bytes(wiring.content)
            document = document | {"fabric": document["fabric"] | {"file": f"{path.stem}.csv"}}
        YAML(typ="safe", pure=True).dump(document, path)
        return path


def _draw_work(dice, fabric, mtu_bytes, is_hybrid):
    """Close-ups run each op dozens of times, so a hybrid job is smaller."""
    gpus, rtt_ps = fabric.gpus, fabric.base_rtt_ps(mtu_bytes)
    steps, ops = dice.pick(1, 1, 2, 3, 4), dice.pick(1, 1, 2, 1 if is_hybrid else 3)
    packets = dice.spread(1500, 12000)
    if is_hybrid:  # The engine takes a round for each hop's time in which anything happens.
        per_hop = fabric.topology.nic_hop_ps / fabric.wire_time_ps(mtu_bytes)
        packets = dice.spread(40, min(1000, 200 * per_hop))
    budget_bytes = packets * mtu_bytes / (steps * ops)
    step = [jobs.draw_traffic(dice, gpus, budget_bytes, mtu_bytes, rtt_ps) for _ in range(ops)]
    if not fabric.topology.is_fat_tree and dice.chance(0.35):
        step[0] = jobs.draw_shift(dice, gpus, budget_bytes)
    if dice.chance(0.4):
        step.insert(dice.randint(0, ops), jobs.draw_compute(dice, gpus, rtt_ps))
    return {"steps": steps, "step": step}


def _draw_mapper(dice, span_ps, rtt_ps):
    period_ps = max(2 * rtt_ps, 10**6, dice.spread(span_ps / 6, span_ps))
    counts = {"misses": dice.randint(1, 3), "memory": dice.randint(1, 4)}
    return {"period": time(period_ps), "deny": dice.chance(0.85)} | counts


def _draw_layout(dice, fabric):
    if dice.chance(0.5):
        return {"mixed_actors": min(dice.randint(2, 3), fabric.nodes, fabric.topology.switches)}
    return {
        "nic_actors": min(dice.randint(1, 2), fabric.nodes),
        "switch_actors": dice.randint(1, min(3, fabric.topology.switches)),
    }


def _draw_network(dice, seed, folder):
    def fabric_of(**sections):
        idle = {"step": [{"op": "compute", "time": "1us"}]}
        return load({"fabric": section, "workload": idle, **sections}).fabric

    section, table = networks.draw_fabric(dice, _FABRICS[seed % len(_FABRICS)])
    if table:
        section["file"] = str(folder / "cabling.csv")
        Path(section["file"]).write_text(table)
    shape, kind = fabric_of(), _TRANSPORTS[seed % len(_TRANSPORTS)]
    chosen = transports.draw_choices(dice, kind, shape, networks.draw_mtu(dice))
    section |= networks.draw_nodes(dice, shape) | networks.draw_queues(dice, chosen)
    section |= networks.draw_hosts(Dice(f"{seed}/hosts"), section)
    if getattr(shape, "detours", None) is not None and chosen.get("routing") == "srv6":
        section |= dice.some(0.5, detours=f"{5 * dice.randint(0, 20)}%")
    fabric = fabric_of(transport=chosen)
    transport = chosen | transports.draw_settings(dice, fabric, chosen)
    return {"fabric": section, "transport": transport}, fabric


def _draw_case(seed, folder):
    dice, fidelity = Dice(seed), _FIDELITIES[seed % len(_FIDELITIES)]
    network, fabric = _draw_network(dice, seed, folder)
    mtu_bytes, is_hybrid = network["transport"]["mtu"], fidelity == "hybrid"
    rtt_ps = fabric.base_rtt_ps(mtu_bytes)
    for _ in range(3):  # A job that leaves the fabric idle should be rare.
        work = _draw_work(dice, fabric, mtu_bytes, is_hybrid)
        work = jobs.draw_library(Dice(f"{seed}/library"), work, fabric, rtt_ps)
        document = {"seed": seed, "fidelity": fidelity, **network, "workload": work}
        healthy = load(document)
        if arithmetic.step_bytes(healthy)[1]:
            break

    step_ps = arithmetic.least_step_ps(healthy)
    if "launch_time" in work:  # NCCL's own latencies can be far longer than the wire's.
        step_ps = max(step_ps, int(estimate(healthy).step_s * 1e12))
    span_ps = int(max(rtt_ps, work["steps"] * step_ps) * dice.uniform(1, 2.5))
    document["faults"], healed_ps = storms.draw_storm(dice, healthy, span_ps, 2 if is_hybrid else 8)
    if step_ps and dice.chance(0.15):
        del work["steps"]
        work["duration"] = time(span_ps)
    if not is_hybrid:
        if fabric.topology.two_tiers and healthy.transport.is_source_routed and dice.chance(0.7):
            document["clustermapper"] = _draw_mapper(dice, span_ps, rtt_ps)
        document |= dice.some(0.15, payload=True)

    is_scarred = any("for" not in fault for fault in document["faults"])
    patience = _PATIENCE_IF_SCARRED if is_scarred else _PATIENCE
    patience_ps = patience * (healed_ps + span_ps + transports.timeout_ps(healthy.transport))
    document["transport"] = transports.draw_mrc_nic(
        Dice(f"{seed}/mrc"), document["transport"], rtt_ps
    )
    timeout_ps = patience_ps + 2 * transports.longest_remap_ps(load(document).transport)
    is_impatient = dice.chance(0.05)
    work["timeout"] = time(dice.spread(rtt_ps, span_ps) if is_impatient else timeout_ps)
    layout = _draw_layout(dice, fabric) if dice.chance(0.2) else None
    document["transport"] = transports.draw_policy(dice, document["transport"])
    document["transport"] = transports.draw_roce_nic(dice, document["transport"], fabric)
    return Case(document, load(document), is_impatient, patience_ps, layout)


def draw_case(seed):
    with TemporaryDirectory() as folder:
        return _draw_case(seed, Path(folder))
