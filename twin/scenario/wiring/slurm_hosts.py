"""Which of Slurm's nodes are GPU hosts, and whether its blocks are NVLink domains."""

import re
from dataclasses import replace

from twin.scenario.wiring.formats.slurm import SlurmTopology
from twin.scenario.wiring.hosts import HAS_GPUS, family, is_service, matcher, note_odd_names
from twin.scenario.wiring.notes import Notes

_NO_GPUS = re.compile(r"cpu|(big|hi|high|large|huge)mem|(?<![a-z])(fat|vi[sz]|dtn|xfer)(?![a-z])")


def with_gpu_hosts(slurm: SlurmTopology, named: str | None, notes: Notes) -> SlurmTopology:
    """Without login nodes and the like, which the file lists as any other. Raises ValueError."""
    listed = slurm.hosts
    if named:
        matches = matcher(named)
        hosts = [name for name in listed if matches(name.lower())]
    else:
        hosts = [n for n in listed if not (is_service(n.lower()) or _NO_GPUS.search(n.lower()))]
        families = {family(name.lower()) for name in hosts if HAS_GPUS.search(name.lower())}
        hosts = [name for name in hosts if not families or family(name.lower()) in families]
    if not hosts:
        raise ValueError(
            f"no node is named like {named or 'a GPU host'}; say which are with fabric.hosts, as "
            f"in `hosts: {listed[0].rstrip('0123456789')}*`"
        )
    kept = set(hosts)
    what = "node|nodes taken to have no GPUs; fabric.hosts can say otherwise"
    notes.left_out(what, *(name for name in listed if name not in kept))
    if not named:
        note_odd_names(hosts, notes)
    leaves, blocks = (
        {name: [host for host in own if host in kept] for name, own in groups.items()}
        for groups in (slurm.leaves, slurm.blocks)
    )
    return replace(slurm, leaves=leaves, blocks=blocks)


def without_domains(slurm: SlurmTopology) -> SlurmTopology:
    """Where NVLink stays within a host, a block is only a set of hosts that are near each other."""
    return replace(slurm, leaves=slurm.leaves or slurm.blocks, blocks={})
