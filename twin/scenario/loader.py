"""From a file, a shipped name or a mapping to a checked scenario with every default filled in."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from twin.errors import ScenarioError
from twin.scenario import stored
from twin.scenario.calibration import Calibration
from twin.scenario.catalog import find_scenario, shipped
from twin.scenario.clustermapper import read_clustermapper
from twin.scenario.document import Document, plain_data
from twin.scenario.fabric.file import read_fabric_file, wired
from twin.scenario.fabric.kinds import FABRICS
from twin.scenario.fabric.section import Fabric
from twin.scenario.fault_kinds import Fault
from twin.scenario.faults import FaultContext, read_fault, read_names
from twin.scenario.model import as_list, fields_by_key, read_model
from twin.scenario.policies import Files, given, giving, warn_if_changed
from twin.scenario.problems import Problems, closest
from twin.scenario.scenario import FORMAT, Expect, Scenario, TopLevelKeys
from twin.scenario.transport.kinds import TRANSPORTS
from twin.scenario.transport.section import TransportSettings
from twin.scenario.wiring.formats.kinds import CABLING_TABLE, WiringFile
from twin.scenario.wiring.record import Wiring
from twin.scenario.workload.kineto import name_profiled_gpus
from twin.scenario.workload.library import LibraryKeys
from twin.scenario.workload.migration import migrations
from twin.scenario.workload.named_hosts import with_named_hosts
from twin.scenario.workload.nodes import gpu_of
from twin.scenario.workload.section import read_other_jobs, read_workload, with_library
from twin.scenario.workload.trace_program import keeping_sizes, newly_sized, with_trace_sizes
from twin.scenario.workload.training_program import program_of_model
from twin.units import US
from workloads.nccl.protocols import BARE_HOP_US

Source = str | os.PathLike[str] | Mapping[str, object]
"""A path, the name of a shipped scenario, or a mapping like a file's."""


def load(
    source: str | os.PathLike[str] | Mapping[str, object],
    set: Mapping[str, object] | None = None,
    *,
    plugin: Files = (),
) -> Scenario:
    """Reads a scenario, or raises ScenarioError with everything that is wrong with it.

    `source` is a path, the name of a shipped scenario, or a mapping like a file's. `set` replaces
    values, by dotted keys such as "faults.0.at", before any default is derived; its strings are
    read as YAML. `plugin` is a file, or several, that `transport.path_choice` may name.
    """
    with giving(plugin):
        return load_migrated(source, set)[0]


def as_scenario(
    source: Scenario | str | os.PathLike[str] | Mapping[str, object],
    set: Mapping[str, object] | None,
    plugin: Files,
) -> Scenario:
    """Like `load`. A Scenario is taken as it is, but for any new source of its plug-in."""
    if not isinstance(source, Scenario):
        return load(source, set, plugin=plugin)
    with giving(plugin):
        if (old := source.transport.plugin) and (new := given().find(old.name)):
            transport = source.transport.model_copy(update={"path_choice": new})
            return source.model_copy(update={"transport": transport})
        return source


def load_migrated(
    source: str | os.PathLike[str] | Mapping[str, object], set: Mapping[str, object] | None
) -> tuple[Scenario, dict[str, object]]:
    """Also returns `set`, with the keys that keep a file's GPUs if it is sound only with the nodes
    that its fabric has without a job, as in 0.1.0."""
    document, settings = _document(source, set), dict(set or {})
    gpu, fabric = gpu_of(document.data), document.data.get("fabric")
    is_open = isinstance(fabric, Mapping) and all(fabric.get(key) is None for key in _NODE_KEYS)
    try:
        scenario = _read(document, gpu.per_node if gpu else None)
        if document.path:
            warn_if_changed(scenario.transport.plugin, document.path.parent)
        return _sized_as_written(scenario, source, settings), settings
    except ScenarioError as error:
        if gpu is None or not is_open:
            raise
        refusal = error
    with suppress(ScenarioError):
        old = _read(_document(source, set), None)
        # That version read no other wiring, so with any other the refusal stands.
        is_old = not old.fabric.wiring or old.fabric.wiring.format == CABLING_TABLE
        is_old = is_old and any(job.model for job in old.jobs)
        for keys in migrations(old, gpu.per_node) if is_old else ():
            keys = {key: value for key, value in settings.items() if key not in keys} | keys
            with suppress(ScenarioError):
                return _read(_document(source, keys), None), keys
    raise refusal


def _sized_as_written(scenario: Scenario, source: Source, set: dict[str, object]) -> Scenario:
    """A trace's calls are sized on the source's own cluster, so that `set` can try another."""
    naming = {k: v for k, v in set.items() if k.endswith(".trace") or k == "fabric.gpus"}
    keys = [key for key in newly_sized(scenario) if key not in set]
    if not keys or naming.keys() == set.keys():
        return scenario
    try:
        return keeping_sizes(scenario, load_migrated(source, naming)[0], keys)
    except ScenarioError:  # Then it takes the settings to describe a cluster at all.
        return scenario


def as_written(source: Source, set: Mapping[str, object]) -> dict[str, Any]:
    """The data that `load` would read, unchecked and without defaults."""
    return _document(source, set).data


def _document(
    source: str | os.PathLike[str] | Mapping[str, object], set: Mapping[str, object] | None
) -> Document:
    if isinstance(source, Mapping):
        document = Document(plain_data(source))
    else:
        document = Document.read(find_scenario(source))
    is_stored = stored.is_of_release(document.data)
    if set and "transport.kind" in set and document.path in shipped().values():
        _drop_keys_of_other_kinds(document, set["transport.kind"])
    for option, value in (set or {}).items():
        document.override(option, value)
    if is_stored:
        stored.restore(document.data)
    name_profiled_gpus(document)
    return document


def _drop_keys_of_other_kinds(document: Document, kind: object) -> None:
    """A shipped scenario's keys are not the user's own, so they give way to the kind asked for."""
    for key in list(document.data.get("transport", ())):
        if kind not in TRANSPORTS.owners(key):
            document.override(f"transport.{key}", None)


def _read(document: Document, usual_node: int | None) -> Scenario:
    data, problems = document.data, document.problems
    version = data.get("format")
    if type(version) is int and version > FORMAT:
        problems.add(
            ("format",),
            f"format {version} is newer than this mrc-twin, which reads format {FORMAT}; "
            "upgrade mrc-twin",
        )
        problems.raise_any()

    sections = fields_by_key(Scenario)
    header = read_model(TopLevelKeys, data, (), problems, other_keys=sections) or TopLevelKeys()
    if document.path is not None and document.path.stem.isprintable():
        header = header.with_defaults(name=document.path.stem)
    file = None
    if isinstance(data.get("fabric"), Mapping) and data["fabric"].get("file") is not None:
        data["fabric"], file = read_fabric_file(data["fabric"], document)
    gpu = gpu_of(data)
    fabric, transport = _read_network(data, file, usual_node, problems)
    rtt_ps = fabric.base_rtt_ps(transport.mtu_bytes) if fabric and transport else 0
    mapper = read_clustermapper(data.get("clustermapper"), 2 * rtt_ps, problems)
    topology, wiring = (fabric.topology, fabric.wiring) if fabric else (None, None)
    names = read_names(data.get("names"), topology, problems, wiring.names if wiring else {})
    data = with_named_hosts(data, names, fabric, problems)
    workload = None
    if _has_section(data, "workload", problems):
        workload = read_workload(data["workload"], fabric, document.find_file, problems)
    others = read_other_jobs(data.get("other_jobs"), workload, fabric, document.find_file, problems)
    if mapper and transport and not transport.is_source_routed:
        problems.add(("clustermapper",), "needs MRC with `routing: srv6`, to steer its probes")
    if header.around_faults_ps and mapper:
        problems.add(("around_faults",), "cannot go with clustermapper, which probes all the time")
    if header.fidelity == "hybrid":
        for name, wanted in (("payload", header.payload), ("clustermapper", mapper)):
            if wanted:
                problems.add((name,), "needs `fidelity: packet`, since it works on every packet")
    if fabric and mapper and not fabric.topology.two_tiers:
        message = f"needs `fabric.kind: multiplane`: its probes know nothing of a {fabric.kind}"
        problems.add(("clustermapper",), message)
    if fabric and gpu and fabric.gpus_per_node > 1:
        fabric = fabric.with_defaults(nvlink_rate_bps=gpu.nvlink_gb_per_s * 8 * 10**9)
    calibration = None
    if data.get("calibration") is not None:
        calibration = read_model(Calibration, data["calibration"], ("calibration",), problems)
    if fabric and workload:
        measured = calibration.of_library(workload) if calibration else {}
        keys = [LibraryKeys.model_fields[name].alias or name for name in measured]
        if workload.library == "nccl" and fabric.gpus_per_node > 1:
            fabric = fabric.with_defaults(nvlink_latency_ps=round(BARE_HOP_US * US))
        workload = with_library(workload, fabric, ("workload",), problems, keys)
        if transport and workload.library == "nccl" and workload.usage(fabric).calls:
            transport = transport.under_nccl(fabric)
        for name, job in others.items():
            others[name] = with_library(
                job.with_defaults(**measured), fabric, ("other_jobs", name), problems, keys
            )
    context = FaultContext(topology, names, header.start)
    is_unwired = file is not None and fabric is None  # Then no name of the file's is known.
    faults = [
        read_fault(item, ("faults", index), context, problems)
        for index, item in enumerate(as_list(data.get("faults"), ("faults",), problems))
        if not is_unwired
    ]
    faults = _with_cable_faults(faults, wiring, context, problems)
    expect = read_model(Expect, data.get("expect"), ("expect",), problems)
    problems.raise_any()
    scenario = Scenario.model_validate(
        dict(header)
        | {"names": names, "fabric": fabric, "transport": transport, "clustermapper": mapper}
        | {"workload": workload, "other_jobs": others, "faults": faults, "expect": expect}
        | {"calibration": calibration}
    )
    _check_step_times(scenario, problems)
    problems.raise_any()
    return with_trace_sizes(scenario)


def _check_step_times(scenario: Scenario, problems: Problems) -> None:
    keys = [("workload",), *(("other_jobs", name) for name in scenario.other_jobs)]
    for key, job in zip(keys, scenario.jobs, strict=True):
        try:
            if job.step_time_ps:
                program_of_model(job, scenario.fabric, scenario.transport.mtu_bytes, scenario.seed)
        except ScenarioError as refusal:
            problems.add((*key, "step_time"), str(refusal))


def _with_cable_faults(
    faults: list[Fault | None], wiring: Wiring | None, context: FaultContext, problems: Problems
) -> list[Fault | None]:
    """Adds the file's missing and slow cables, but for those that a saved scenario already has."""
    lasting = (fault for fault in faults if fault and not (fault.at_ps or fault.for_ps))
    known = {(fault.kind, fault.value, target) for fault in lasting for target in fault.target}
    for entries in wiring.faults if wiring else ():
        if fault := read_fault(entries, ("fabric", "file"), context, problems):
            new = tuple(t for t in fault.target if (fault.kind, fault.value, t) not in known)
            faults += [fault.model_copy(update={"target": new})] * bool(new)
    return faults


_EXAMPLES = {"fabric": "{gpus: 64}", "workload": "{step: [{op: all_reduce, size: 8MB}]}"}


def _has_section(data: dict[str, Any], name: str, problems: Problems) -> bool:
    if data.get(name) is not None:
        return True
    unknown = [key for key in data if key not in fields_by_key(Scenario)]
    if closest(name, unknown) is None:
        problems.add((name,), f"is missing; the least it takes is `{name}: {_EXAMPLES[name]}`")
    return False


def _read_network(
    data: dict[str, Any], file: WiringFile | None, usual_node: int | None, problems: Problems
) -> tuple[Fabric | None, TransportSettings | None]:
    """Reads the network. The fabric is None unless names can be checked against its shape."""
    fabric = None
    if _has_section(data, "fabric", problems):
        fabric = FABRICS.read(data["fabric"], ("fabric",), problems)
    transport = TRANSPORTS.read(data.get("transport"), ("transport",), problems)
    if fabric is None or _shape_in_doubt(data["fabric"], problems):
        return None, None
    if file:
        fabric = wired(fabric, file, usual_node, problems)
    else:
        if fabric.hosts is not None:
            problems.add(("fabric", "hosts"), "needs a wiring file; give the size as fabric.gpus")
        fabric = fabric.resolve(problems, usual_node)
    if fabric is None or _shape_in_doubt(data["fabric"], problems):
        return None, None
    if transport is not None and not problems.under("transport", "mtu"):
        fabric = transport.resolve_queues(fabric, problems)
        transport = transport.resolved(fabric, problems)
    if transport is not None and not transport.is_source_routed:
        fabric = fabric.without_source_routes(data["fabric"], problems)
    return fabric, transport


_NODE_KEYS = ("gpus_per_node", "gpus_per_host", "system")
_SHAPE_KEYS = (
    *("kind", "gpus", "planes", "gpus_per_t0", "t1_per_plane", "links_per_pair"),
    *("n", "k", "tiers", "radix", "oversubscription", "gpus_per_pod", "gpus_per_group"),
    *(*_NODE_KEYS, "rails"),
)


def _shape_in_doubt(entries: Mapping[str, object], problems: Problems) -> bool:
    misspelt = [key for key in entries if key not in FABRICS.fields and closest(key, _SHAPE_KEYS)]
    return any(problems.under("fabric", key) for key in (*_SHAPE_KEYS, *misspelt))
