"""Which constants can act in a run, by its scenario and by what happened in it."""

from collections.abc import Iterable

import numpy as np

from twin.scenario import CollectiveOp, MoeOp, Scenario
from twin.scenario.constants import Need
from twin.scenario.targets.resolver import Resolver
from twin.study.batch.runs import FinishedRun
from twin.topology.interface import Topology
from twin.topology.selections import Selection

OF_FAULTS = frozenset({Need.LOSS, Need.CARRIER, Need.NIC_PORT, Need.SILENCE})
OF_THE_JOB = frozenset({Need.NOTHING, Need.COLLECTIVE})
"""The needs of the constants that belong to no transport."""
_LOSING = ("down", "blackhole", "loss")


def needs_met(scenario: Scenario, runs: Iterable[FinishedRun]) -> set[Need]:
    """The needs that any of the scenario's runs meets, at the constants' defaults."""
    transport, losing = scenario.transport, any(f.effect in _LOSING for f in scenario.faults)
    met = {Need.NOTHING: True, Need.COLLECTIVE: _has_collectives(scenario)}
    for run in runs:
        packets, recovery = run.summary["packets"], run.summary["recovery"]
        if not run.summary["bytes"]["posted"]:
            continue
        timed_out = run.summary["qp_failures"] or recovery.get("timeouts")
        found = {
            Need.TRAFFIC: True,
            Need.FULL_QUEUE: packets["trimmed"],
            # The ends of their ranges halve what fits.
            Need.MANY_QPS: recovery.get("qp_misses")
            or 2 * scenario.fabric.gpus * transport.qps_per_peer > transport.cached_qps,
            Need.LOSS: losing or timed_out or packets["trimmed"] or has_lost_packets(run),
            # Hybrid counts no timeouts.
            Need.SILENCE: timed_out or (losing and scenario.fidelity == "hybrid"),
        }
        met |= {need: True for need, is_met in found.items() if is_met}
    if Need.TRAFFIC in met:
        topology, downs = scenario.fabric.topology, _carrier_changes(scenario)
        met[Need.CARRIER] = bool(downs)
        met[Need.NIC_PORT] = any(_has_nic_port(topology, each) for each in downs)
    return {need for need, is_met in met.items() if is_met}


def has_lost_packets(run: FinishedRun) -> bool:
    return bool(run.summary["packets"]["lost"] or run.summary["packets"]["control_lost"])


def _has_collectives(scenario: Scenario) -> bool:
    return any(
        job.model or job.trace or any(isinstance(op, CollectiveOp | MoeOp) for op in job.step)
        for job in scenario.jobs
    )


def _carrier_changes(scenario: Scenario) -> list[Selection]:
    """What loses or regains carrier once the run has begun."""
    resolver = Resolver(scenario.names, scenario.fabric.topology)
    targets = {
        target
        for fault in scenario.faults
        if fault.effect == "down" and (fault.at_ps is not None or fault.for_ps)
        for target in fault.target
    }
    return [part.selection for target in targets for part in resolver.parts(target)]


def _has_nic_port(topology: Topology, selection: Selection) -> bool:
    if selection.kind == "switch":
        return bool(np.isin(selection.numbers, topology.graph.leaves).any())
    return selection.kind != "link" or bool(selection.numbers.min() < topology.nic_ports)
