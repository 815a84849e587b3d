"""Keeps the GPUs of a model's scenario that counts in the nodes of 0.1.0, mostly of one GPU."""

import re
from collections.abc import Iterator, Sequence
from math import gcd

from twin.scenario.fabric.section import node_size
from twin.scenario.scenario import Scenario
from twin.scenario.workload.ranks import NODES, NamedHosts
from workloads.training.gpus import SERVER_GPUS


def migrations(old: Scenario, usual_node: int) -> Iterator[dict[str, object]]:
    """Settings that give every job and fault the same GPUs, with the largest nodes first."""
    fabric, topology = old.fabric, old.fabric.topology
    if fabric.gpus_per_node == 1 and not topology.labels:
        names = ["workload", *(f"other_jobs.{name}" for name in old.other_jobs)]
        given = zip(names, (job.nodes for job in old.jobs), strict=True)
        jobs = {name: runs for name, runs in given if runs and not isinstance(runs, NamedHosts)}
        ends = (end for runs in jobs.values() for run in runs for end in (run.start, run.stop))
        whole = gcd(fabric.gpus, *ends)
        sizes = {node_size(most, whole) for most in (usual_node, SERVER_GPUS)}
        for size in sorted(sizes, reverse=True):
            nodes = {
                f"{name}.nodes": NODES.write([range(r.start // size, r.stop // size) for r in runs])
                for name, runs in jobs.items()
            }
            keys = {"fabric.gpus_per_node": size, **nodes, **_by_nic(old)}
            if topology.is_fat_tree and topology.nics_per_leaf % size and old.faults:
                # By default a T0 holds whole nodes, which would renumber the switches.
                keys["fabric.gpus_per_t0"] = topology.nics_per_leaf
            yield keys
    # A host's ports are shared among its GPUs, so it takes both to read a table as before.
    planes = {"fabric.planes": fabric.planes} if topology.labels else {}
    yield {"fabric.gpus_per_node": fabric.gpus_per_node, **planes}


def _by_nic(old: Scenario) -> dict[str, object]:
    targets: dict[str, Sequence[str]] = {f"names.{name}": each for name, each in old.names.items()}
    targets |= {f"faults.{number}.target": fault.target for number, fault in enumerate(old.faults)}
    renamed = {
        key: [re.sub("^node(?=[0-9]+$)", "nic", target) for target in each]
        for key, each in targets.items()
    }
    return {key: each for key, each in renamed.items() if each != list(targets[key])}
