"""A small cabled cluster, and what an import finds on it."""

import json

from tests.importers.desk import TEN
from twin.scenario.targets.resolver import Resolver

RATE_BPS = 400e9
CABLES = [
    *((f"dgx{h}", f"mlx5_{n}", f"leaf{n}", f"{h}") for h in (1, 2, 3, 4) for n in (0, 1)),
    *((f"leaf{n}", f"{33 + s}", f"spine{s}", f"{n + 1}") for n in (0, 1) for s in (0, 1)),
]


def cable(desk, ports="{}"):
    """`ports` is the form of the switches' ports."""
    rows = ([ports.format(each) if each.isdigit() else each for each in row] for row in CABLES)
    desk.file("cables.csv", "\n".join(["device,port,peer_device,peer_port", *map(",".join, rows)]))
    desk.file(
        "base.yaml",
        "fabric: {file: cables.csv, gpus_per_node: 2, link_rate: 400Gb/s}\n"
        "workload: {steps: 3, step: [{op: compute, time: 1s}]}\n",
    )
    return desk


def series(name, values, step_s=15, **labels):
    times = (TEN.timestamp() + step_s * index for index in range(len(values)))
    samples = [[time, str(value)] for time, value in zip(times, values, strict=True)]
    return {"metric": {"__name__": name, **labels}, "values": samples}


def export(desk, *results, name="export.json"):
    return desk.file(name, json.dumps({"data": {"resultType": "matrix", "result": results}}))


def packet_bits(desk):
    transport = desk.scenario.transport
    return 8 * (transport.mtu_bytes + transport.overhead_bytes)


def found(desk, *words):
    """Each fault as (kind, where, amount, seconds after ten, seconds long).

    A loss is at the port that its packets travel towards, and a slow link at its lower end.
    """
    times = [each[2:] for each in desk.imports(*words)]
    topology, faults = desk.scenario.fabric.topology, []
    resolver = Resolver(desk.scenario.names, topology)
    for fault, own in zip(desk.scenario.faults, times, strict=True):
        (part,) = resolver.parts(fault.target[0])
        selection = part.selection
        where = f"{selection.kind} {' '.join(map(str, selection.gpus))}"
        if selection.kind in ("link", "nic_link"):
            lower, upper = topology.all_ports_of(selection)
            is_at_upper = fault.kind == "loss" and (fault.direction == "in") == part.upper_end_first
            assert fault.kind != "loss" or fault.direction != "both"
            where = topology.port_name(upper if is_at_upper else lower).replace(" port ", ":")
        faults.append((fault.kind, where, fault.value, *own))
    return faults


def said(desk):
    return " ".join(desk.said.split())
