"""Takes a regular fabric's hosts, leaves and NVLink domains from Slurm, and its names too."""

from dataclasses import replace

import numpy as np

from twin.scenario.fabric.section import MAX_GPUS, Fabric
from twin.scenario.fabric.systems import SYSTEMS, TRAY_GPUS
from twin.scenario.fabric.tiered import TieredFabric
from twin.scenario.problems import Problems
from twin.scenario.targets.built_in import TWINS_OWN
from twin.scenario.wiring.formats.kinds import WiringFile
from twin.scenario.wiring.formats.slurm import SlurmTopology
from twin.scenario.wiring.layout import lay_out, names_of
from twin.scenario.wiring.notes import Notes
from twin.scenario.wiring.record import Wiring
from twin.scenario.wiring.slurm_hosts import with_gpu_hosts, without_domains
from workloads.training.gpus import SERVER_GPUS


def with_slurm(
    fabric: Fabric,
    file: WiringFile,
    slurm: SlurmTopology,
    usual_node: int | None,
    problems: Problems,
) -> Fabric | None:
    """The fabric with all its sizes. Raises ValueError."""
    if not isinstance(fabric, TieredFabric):
        problems.add(
            ("fabric", "kind"), f"cannot go with {file.name}, which needs tiers of switches"
        )
        return None
    slurm = with_gpu_hosts(slurm, fabric.hosts, notes := Notes())
    hosts = len(slurm.hosts)
    host = _host_size(fabric, slurm, hosts, usual_node, notes)
    usual = SYSTEMS[fabric.system].gpus_per_node if fabric.system else usual_node or host
    if fabric.given("gpus_per_node") and fabric.gpus_per_node % host:
        raise ValueError(f"its hosts of {host} GPUs do not make nodes of {fabric.gpus_per_node}")
    per_node = fabric.gpus_per_node // host if fabric.given("gpus_per_node") else None
    most = per_node or (max(1, usual // host) if fabric.system or usual_node else None)
    if most == 1 and slurm.blocks:
        use = "are not used" if slurm.leaves else "are taken for leaves"
        notes.add("Assumed", f"its blocks {use}, since NVLink stays within a host")
        slurm = without_domains(slurm)
    if most and not per_node and (widest := _widest_block(slurm)) > most:
        raise ValueError(
            f"a block has {widest} hosts, and an NVLink domain of these GPUs {most}; if the blocks "
            "are such domains, give fabric.gpus_per_node"
        )
    layout = lay_out(slurm, per_node, max(1, usual // host))
    if (gpus := len(layout.places) * host) > MAX_GPUS:
        raise ValueError(f"its {gpus:,} GPUs are more than the limit of {MAX_GPUS:,}")
    fabric = fabric.with_defaults(gpus_per_host=host, gpus_per_node=layout.per_node * host)
    sizes, before = {"gpus": gpus}, problems.count
    if layout.per_leaf:
        rails = fabric._with_rails(True).rails
        if layout.per_leaf * host % rails:
            raise ValueError(f"its leaves of {layout.per_leaf} hosts do not fill {rails} rails")
        sizes["gpus_per_t0"] = layout.per_leaf * host // rails
    for key, size in sizes.items():
        allowed = (size, hosts * host) if key == "gpus" else (size,)
        if fabric.given(key) and getattr(fabric, key) not in allowed:
            problems.add(("fabric", key), f"is {allowed[-1]} in {file.name}; leave it out")
    if problems.count > before:
        return None
    vacant = [place for place, name in enumerate(layout.places) if name is None]
    if vacant:
        notes.add("Vacant", f"{len(vacant):,} hosts' places make its leaves and blocks equal")
    if slurm.children:
        notes.add("Not used", "upper switch|switches, whose tiers the keys give", *slurm.children)
    gpus_of = np.add.outer(np.array(vacant, int) * host, np.arange(host))
    wiring = Wiring(*file[:3], notes.all(), vacant_gpus=tuple(gpus_of.ravel().tolist()))
    sized = fabric.model_copy(update=sizes).resolve(problems, usual_node)
    if sized is None or problems.count > before:
        return None
    names = names_of(slurm, layout, sized.planes, sized.rails)
    wiring = replace(wiring, names={k: tuple(TWINS_OWN + t for t in v) for k, v in names.items()})
    return sized.model_copy(update={"wiring": wiring})


def _host_size(
    fabric: Fabric, slurm: SlurmTopology, hosts: int, usual_node: int | None, notes: Notes
) -> int:
    if fabric.given("gpus_per_host"):
        return fabric.gpus_per_host
    if fabric.system:
        return SYSTEMS[fabric.system].gpus_per_host
    if fabric.given("gpus") and fabric.gpus % hosts == 0:
        return fabric.gpus // hosts
    node = fabric.gpus_per_node if fabric.given("gpus_per_node") else usual_node or 1
    size = TRAY_GPUS if node > SERVER_GPUS else node
    notes.add("Assumed", f"gpus_per_host is {size}, since neither that nor a system is given")
    return size


def _widest_block(slurm: SlurmTopology) -> int:
    return max(map(len, slurm.blocks.values()), default=0)
