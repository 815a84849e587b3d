"""From a seed to a small, damaged cluster. Any 56 seeds in a row have every transport, in each of
its routings, on every kind of fabric."""

import random
from pathlib import Path
from typing import Any

from twin.scenario import Scenario, load
from twin.study.risk.fatal import Exposure

Keys = dict[str, Any]
FABRICS = ("multiplane", "clos3", "rail", "zcube", "cabled", "clos4", "dual_homed")
_SPRAYED = {"timeout": 6, "exponential_retries": 2}
_CONNECTED = {"ib_timeout": 5}
_TIMES = {*_SPRAYED, *_CONNECTED, "converge_after", "reroute_after", "shield_notify_after"}
TRANSPORTS: tuple[Keys, ...] = (
    {"kind": "mrc", "remap_time": "20us", **_SPRAYED},
    {"kind": "roce", **_CONNECTED},
    {"kind": "uet", **_SPRAYED},
    {"kind": "infiniband", "routing": "adaptive", **_CONNECTED},
    {"kind": "mrc", "routing": "ecmp", "remap_time": "20us", **_SPRAYED},
    {"kind": "roce", "bonded": True, **_CONNECTED},
    {"kind": "infiniband", "routing": "static", "shield": False, **_CONNECTED},
    {"kind": "mrc", "remap_time": "20us", "evs": 16, **_SPRAYED},
)
"""Their QPs give up within about a millisecond, so that packets are quick to show it. Some
cases have the default times instead."""


def _table(draw: random.Random, folder: Path, planes: int) -> Keys:
    """A ring of switches, with a chord or a tail. The ports of a NIC go to neighbours."""
    count = draw.randint(3, 4)
    cables = [(f"sw{n}", f"sw{(n + 1) % count}") for n in range(count)]
    cables.append(("sw0", draw.choice(["sw2", f"sw{count}"])))
    count += cables[-1][1] != "sw2"
    cables += [(f"srv{n}", f"sw{(n + p) % count}") for n in range(count) for p in range(planes)]
    rows = [f"{near},ib{2 * n},{far},ib{2 * n + 1}" for n, (near, far) in enumerate(cables)]
    (folder / "cables.csv").write_text("\n".join(["device,port,peer_device,peer_port", *rows]))
    return {"kind": "cabled", "file": str(folder / "cables.csv"), "planes": planes}


def _fabric(draw: random.Random, kind: str, folder: Path) -> Keys:
    if kind in ("cabled", "dual_homed"):
        return _table(draw, folder, 1 if kind == "cabled" else 2) | {"gpus_per_node": 1}
    planes = draw.choice([1, 2, 2])
    shapes: dict[str, Keys] = {
        "multiplane": {"gpus": 6, "gpus_per_t0": 2, "t1_per_plane": 2, "planes": planes + 1},
        "clos3": {"gpus": 8, "gpus_per_t0": 2, "gpus_per_pod": 4, "planes": planes},
        "clos4": {"gpus": 6, "gpus_per_t0": 1, "gpus_per_pod": 2, "gpus_per_group": 4, "planes": 1},
        "rail": {"gpus": 8, "gpus_per_t0": 2, "gpus_per_node": 2, "tiers": 2, "planes": planes},
        "zcube": {"n": draw.choice([2, 3]), "k": 2},
    }
    return {"kind": kind} | shapes[kind]


def _damage(draw: random.Random, healthy: Scenario) -> list[Keys]:
    topology, faults = healthy.fabric.topology, []
    ports = [port for port, peer in enumerate(topology.graph.peers) if peer > port]
    for _ in range(draw.randint(1, 4)):
        kind = draw.choice(["down"] * 5 + ["drain", "blackhole", "loss"])
        element = topology.element("link", draw.choice(ports))
        if draw.random() < 0.2:
            element = topology.element("switch", draw.randrange(topology.switches))
        fault = {"kind": kind, "target": healthy.own_names.of(element.name)}
        faults.append(fault | ({"rate": "100%"} if kind == "loss" else {}))
    return faults


def draw_case(seed: int, folder: Path, fidelity: str = "packet") -> Scenario:
    draw = random.Random(seed)
    fabric = _fabric(draw, FABRICS[seed % len(FABRICS)], folder)
    fabric["link_rate"] = draw.choice(["400Gb/s", "800Gb/s"])
    transport = dict(TRANSPORTS[seed % len(TRANSPORTS)])
    if fabric.get("planes", 2) == 1:
        transport.pop("bonded", None)
    if transport["kind"] != "mrc" or "routing" in transport:
        transport["converge_after"] = draw.choice(["100us", "100us", "100us", "1min"])
        transport |= {"reroute_after": "10us"} if transport.get("shield", True) else {}
    if transport.get("routing") == "adaptive":
        transport["shield_notify_after"] = "50us"
    transport |= {"evs": 12} if "evs" in transport and fabric.get("planes") == 3 else {}
    has_defaults = draw.random() < 0.2 and transport["kind"] != "mrc"
    if has_defaults:
        transport = {key: value for key, value in transport.items() if key not in _TIMES}
    op = {"op": draw.choice(["all_reduce", "all_to_all", "permutation"]), "size": "24kB"}
    step = [{"op": "compute", "time": "20us"}, op]
    library = draw.choice(["ideal", "nccl"])
    workload = {"steps": 4, "library": library, "step": step}
    workload |= {} if has_defaults else {"timeout": "20ms"}
    if draw.random() < 0.3:
        workload["nodes"] = "node[0-2]"
    document = {"seed": seed, "fabric": fabric, "transport": transport, "workload": workload}
    document["fidelity"] = fidelity
    while True:  # Most damage kills so small a job, and one such case in twenty is enough.
        today = load(document | {"faults": _damage(draw, load(document))})
        if draw.random() < 0.05 or not Exposure(today).fails_today:
            return today
