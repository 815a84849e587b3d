"""The kinds of thing that a seed ran, and those that the schema has, under the same names."""

from itertools import product
from typing import Literal, get_args, get_origin

from twin.engine.plan import program_of
from twin.scenario import Scenario, ScenarioError, load
from twin.scenario.fabric.kinds import FABRICS
from twin.scenario.fault_kinds import FAULT_KINDS
from twin.scenario.policies import POLICIES
from twin.scenario.transport.kinds import TRANSPORTS

_SWITCHES = {
    "pfc": (True, False),
    "adaptive_retransmission": (True, False),
    "shield": (True, False),
    "path_choice": POLICIES,
    "congestion_control": {
        each for kind in TRANSPORTS.values() for each in kind.congestion_controls
    },
}


def _choices(model):
    """Each key that takes one of a few words, with those."""
    kinds = {name: field.annotation for name, field in model.model_fields.items()}
    return {name: get_args(kind) for name, kind in kinds.items() if get_origin(kind) is Literal}


def _variants():
    choices = {k: v for model in TRANSPORTS.values() for k, v in _choices(model).items()}
    return {key: values for key, values in choices.items() if key != "kind"} | _SWITCHES


def _takes(kind, key, value):
    work = {"step": [{"op": "compute", "time": "1us"}]}
    try:
        load({"fabric": {"gpus": 2}, "transport": {"kind": kind, key: value}, "workload": work})
    except ScenarioError:
        return False
    return True


def in_schema():
    fidelities, faults = _choices(Scenario)["fidelity"], FAULT_KINDS
    transports, fabrics = TRANSPORTS, FABRICS
    variants = [(key, value) for key, values in _variants().items() for value in values]
    return {
        *("{}: {} on {}".format(*each) for each in product(fidelities, transports, fabrics)),
        *("{}: nccl under {}".format(*each) for each in product(fidelities, transports)),
        *(f"nccl: {each}" for each in ("ring", "node_tree", "nvls_tree", "direct", "pxn")),
        *(f"nccl: {each}" for each in ("ll", "ll128", "simple")),
        *("{}: fault {}".format(*each) for each in product(fidelities, faults)),
        *("fault: {} {} at".format(*each) for each in product(faults, ("with", "without"))),
        *(
            f"{kind}: {key} {value}"
            for kind, (key, value) in product(transports, variants)
            if _takes(kind, key, value)
        ),
    }


def of_run(case, run):
    """A fault counts only if it struck, and a network only if it carried data."""
    scenario = case.scenario
    fabric, transport, fidelity = scenario.fabric, scenario.transport, scenario.fidelity
    kinds = {f"{fidelity}: {run.outcome.status}"}
    for event in (event for event in run.events if event.event == "fault"):
        fault = case.document["faults"][event.details["fault"]]
        kinds.add(f"fault: {fault['kind']} {'with' if 'at' in fault else 'without'} at")
        kinds.add(f"{fidelity}: fault {fault['kind']}")
    if run.totals.delivered_bytes:
        kinds.add(f"{fidelity}: {transport.kind} on {fabric.kind}")
        used = (_variants().keys() & type(transport).model_fields.keys()) - transport.unused()
        kinds |= {f"{transport.kind}: {key} {getattr(transport, key)}" for key in used}
        if fabric.topology.is_fat_tree:
            kinds.add(f"tiers: {len(fabric.topology.by_tier)} in {fabric.kind}")
        for node in program_of(scenario).nodes:
            if channels := getattr(node, "channels", None):
                kinds.add(f"nccl: {getattr(node, 'algorithm', 'direct')}")
                kinds |= {f"nccl: {channels.protocol}", f"{fidelity}: nccl under {transport.kind}"}
                kinds |= {"nccl: pxn"} if channels.spread.relays > 1 else set()
        if fabric.gpus_per_node > 1:
            kinds.add(f"{fidelity}: nvlink")
        if fabric.topology.two_tiers and fabric.rails > 1:
            kinds.add(f"{fidelity}: rails")
    return kinds
