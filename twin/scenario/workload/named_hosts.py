"""Resolves a job's `nodes` where it gives names, such as `srv[1101-1108]`, and not numbers."""

import re
from collections.abc import Mapping
from typing import Any

from twin.scenario.fabric.section import Fabric
from twin.scenario.problems import Key, Problems
from twin.scenario.targets.built_in import TWINS_OWN
from twin.scenario.targets.resolver import Names, Resolver
from twin.scenario.workload.ranks import NamedHosts


def with_named_hosts(
    data: Mapping[str, Any], names: Names, fabric: Fabric | None, problems: Problems
) -> dict[str, Any]:
    """A scenario's data with `NamedHosts` in the place of such names."""
    resolver = Resolver(names, fabric.topology if fabric else None)
    vacant = set(fabric.wiring.vacant_gpus if fabric and fabric.wiring else ())

    def resolved(job: object, key: Key) -> object:
        if not isinstance(job, Mapping):
            return job
        items = job["nodes"] if isinstance(job.get("nodes"), list) else [job.get("nodes")]
        if not any(isinstance(item, str) and re.search("[A-Za-z]", item) for item in items):
            return job
        texts, hosts = tuple(str(item).strip() for item in items), None
        try:
            if fabric and not problems.under("names"):
                hosts = NamedHosts(texts, _gpus(texts, resolver, vacant))
        except ValueError as refusal:
            problems.add((*key, "nodes"), str(refusal))
        return {**job, "nodes": hosts}

    jobs = {"workload": resolved(data.get("workload"), ("workload",))}
    if isinstance(others := data.get("other_jobs"), Mapping):
        jobs["other_jobs"] = {n: resolved(job, ("other_jobs", n)) for n, job in others.items()}
    return {key: jobs.get(key, value) for key, value in data.items()}


def _gpus(texts: tuple[str, ...], resolver: Resolver, vacant: set[int]) -> tuple[int, ...]:
    """Only the twin's own names, as in `twin.gpu*`, also give vacant places."""
    owners: dict[int, str] = {}
    for name in (name for text in texts for name in resolver.listed(text)):
        for part in resolver.parts(name):
            if not part.selection.gpus or part.selection.kind == "nic_link":
                raise ValueError(f"{name} is no host and no node")
            for gpu in part.selection.gpus:
                if gpu in owners:
                    raise ValueError(f"{name} has a GPU that {owners[gpu]} already gives")
                owners[gpu] = name
    return tuple(g for g, name in owners.items() if g not in vacant or name.startswith(TWINS_OWN))
