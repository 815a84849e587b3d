"""One workload and fault script, moved to another fabric or transport."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from twin.scenario import Fabric, Scenario, ScenarioError, Workload, load
from twin.scenario.fabric.kinds import FABRICS
from twin.scenario.fabric.section import node_size
from twin.scenario.fabric.sizing import UPPER_TIERS, fewest_switches
from twin.scenario.fabric.tiered import TieredFabric
from twin.scenario.fault_kinds import Fault
from twin.scenario.loader import Source, as_written, load_migrated
from twin.scenario.saving import entries_of
from twin.scenario.targets.built_in import TWINS_OWN
from twin.scenario.targets.resolver import Resolver
from twin.scenario.transport.kinds import TRANSPORTS
from twin.scenario.workload.nodes import gpu_of
from twin.scenario.workload.ranks import NamedHosts
from twin.scenario.workload.trace_program import fixed_sizes
from twin.scenario.workload.training_program import program_of_model
from twin.study.compare.target_mapping import TargetMapping
from twin.units import RATE, TIME
from workloads import Compute
from workloads.training.compute import of_slowest_stage

Keys = Mapping[str, Any]

_SINGLE_PATH = [name for name, kind in TRANSPORTS.items() if not kind.sprays]
_SOURCE_ROUTED = [name for name, kind in TRANSPORTS.items() if kind.routings[0] == "srv6"]
_HARDWARE = (
    *("gpus", "system", "gpus_per_node", "gpus_per_host"),
    *("nvlink_rate", "nvlink_latency", "nic", "switch"),
    *("link_latency", "switch_latency", "nic_latency", "uplink_latency"),
)
_SHAPE = ("gpus_per_t0", "t1_per_plane", "links_per_pair", "oversubscription", "n", "k", "tiers")
SIZES = (
    *("gpus_per_t0", "t1_per_plane", "links_per_pair", "n", "radix"),
    *("gpus_per_pod", "gpus_per_group", "core_links_per_pair", "tiers"),
)
"""The keys that suit only one number of GPUs and of ports on a switch."""
_USUAL_SWITCHES = ("tomahawk-5", "tomahawk-6")
_OUT_OF_PORTS = re.compile("needs [0-9]+ ports|a uSID can number|to join the [0-9]+ T0s")
_QUEUES = re.compile("trim|queue|ecn_|buffer|control_")
_OF_ANY_TRANSPORT = ("mtu", "max_write", "first_psn", "qp_state", "qp_memory", "qp_miss")
_SMALLEST_JOB = {"step": [{"op": "compute", "time": "1ms"}]}
_BARE = dict.fromkeys(("names", "faults", "other_jobs", "clustermapper", "payload"))
_RATE_STEP_BPS = 10**6


class Translation(NamedTuple):
    scenario: Scenario
    moved: dict[str, list[str]]
    """The targets that are others here."""
    left_out: list[str]
    """Keys of the original that do not carry over."""


class Original:
    """A scenario as it was written, so that each variant derives its own defaults."""

    def __init__(self, source: Source, settings: Mapping[str, object]) -> None:
        self.scenario, self._settings = load_migrated(source, settings)
        self._source, self.written = source, as_written(source, self._settings)
        self._usual_node = None
        old, gpu = self.scenario.fabric, gpu_of(self.written)
        if gpu and not old.system and self.written["fabric"].get("gpus_per_node") is None:
            # A variant is also loaded without the job, which is what chose these.
            self._usual_node = gpu.per_node
            self.written["fabric"]["gpus_per_node"] = old.gpus_per_node
            self.written["fabric"] |= {"planes": old.planes} if old.topology.labels else {}
            if old.wiring and old.gpus_per_host < old.gpus_per_node:
                self.written["fabric"]["gpus_per_host"] = old.gpus_per_host

    def sized(
        self, fabric: Keys, transport: Keys, most_ports: int | None = None, may_grow: bool = True
    ) -> dict[str, Any]:
        """`fabric`, with the keys that build it from the fewest switches. Where those have too few
        ports, the scenario's sizes are left out, and then tiers are added. Raises ScenarioError.
        """
        refusals = []
        for keys in self._shapes(fabric, transport, may_grow):
            sizes = fewest_switches(self._sections(keys, transport)["fabric"], most_ports)
            try:
                self.network(keys | sizes, transport, "hybrid")
            except ScenarioError as refusal:
                refusals.append(refusal)
                if not _OUT_OF_PORTS.search(str(refusals[0])):
                    break
            else:
                return keys | sizes
        raise refusals[0]

    def on_usual_switches(self, fabric: Keys, transport: Keys) -> dict[str, Any] | None:
        """Like `sized`, for a variant that names no switch and leaves its shape open. Else None."""
        section = self._sections(fabric, transport)["fabric"]
        if any(section.get(key) is not None for key in ("switch", "radix", "file", *UPPER_TIERS)):
            return None
        model = self._usual_switch
        with suppress(ScenarioError):
            keys = {**fabric, "switch": model or _USUAL_SWITCHES[0]}
            return self.sized(keys, transport, may_grow=model is not None)
        return None

    @cached_property
    def _usual_switch(self) -> str | None:
        """The smallest that builds the scenario's own fabric in its own tiers."""
        for model in _USUAL_SWITCHES:
            with suppress(ScenarioError):
                self.sized({"switch": model}, {}, may_grow=False)
                return model
        return None

    def _shapes(self, fabric: Keys, transport: Keys, may_grow: bool) -> Iterator[dict[str, Any]]:
        yield dict(fabric)
        old, section = self.scenario.fabric, self._sections(fabric, transport)["fabric"]
        if "file" in section:
            return
        kind, same = section.get("kind") or old.kind, _only(section, ["oversubscription"])
        if (
            not same
            and kind == old.kind
            and old.topology.is_fat_tree
            and old.topology.oversubscription > 1
        ):
            same = {"oversubscription": old.topology.oversubscription}
        # Without a switch model, the radix is all that says what a switch is.
        same |= {} if section.get("switch") else _only(section, ["radix"])
        opened = dict.fromkeys(_only(section, SIZES))
        yield {**opened, **same, **fabric}
        under = transport.get("kind", self.scenario.transport.kind)
        same["planes"] = self._ports(section | {"kind": kind}, fabric, under)
        for deeper in _model(kind).deeper if may_grow else ():
            if isinstance(ratios := same.get("oversubscription"), list) and len(ratios) > 1:
                same["oversubscription"] = [*ratios, 1]
            yield {**opened, **same, **fabric, **deeper}

    def variant(self, fabric: Keys, transport: Keys, changes: Keys | None = None) -> Translation:
        """Empty keys leave a section as it is. Raises ScenarioError."""
        sections = self._sections(fabric, transport)
        left_out = [
            f"{name}.{key}"
            for name, section in sections.items()
            for key, value in (self.written.get(name) or {}).items()
            if value is not None and section.get(key) is None
        ]
        changes = {**self._fitted_compute, **(changes or {})}
        network = self.network(fabric, transport, "packet")
        script, moved = self._script(network, changes.pop("faults", None))
        script |= self._same_gpus(network)
        return Translation(self._load(sections | script | changes), moved, left_out)

    @property
    def own_faults(self) -> tuple[Fault, ...]:
        """Missing cables belong to their file, which gives them again wherever it is kept."""
        return self.scenario.faults[: len(self.written.get("faults") or ())]

    def _same_gpus(self, fabric: Fabric) -> dict[str, object]:
        """Keeps jobs on their GPUs without the file that named them, or that ruled others out."""
        old, wiring = self.scenario, self.scenario.fabric.wiring
        if wiring is None or fabric.wiring or fabric.gpus != old.fabric.gpus:
            return {}
        keys = ["workload", *(f"other_jobs.{name}" for name in old.other_jobs)]
        is_uneven = wiring.vacant_gpus or wiring.cut_off_gpus
        return {
            f"{key}.nodes": [f"{TWINS_OWN}gpu[{','.join(map(str, job.gpus(old.fabric)))}]"]
            for key, job in zip(keys, old.jobs, strict=True)
            if not job.rank_map and (is_uneven or isinstance(job.nodes, NamedHosts))
        }

    def rebuilt(self, fabric: Keys, transport: Keys, changes: Keys) -> Scenario:
        """Like `variant`, but any faults in `changes` name elements of the new fabric."""
        own = {"names": None, "faults": None, **self._fitted_compute, **changes}
        return self._load(self._sections(fabric, transport) | own)

    def changed(self, changes: Keys) -> Scenario:
        """The scenario itself, with these keys set."""
        return self._load(changes)

    def written_with(self, fabric: Keys, transport: Keys) -> dict[str, Any]:
        """A variant's sections, without their defaults."""
        return self.written | self._sections(fabric, transport)

    def network(self, fabric: Keys, transport: Keys, fidelity: str) -> Fabric:
        """The variant's fabric alone, which is quick to load."""
        rest = {"workload": _SMALLEST_JOB, "fidelity": fidelity}
        sections = self._sections(fabric, transport)
        if self._has_file:
            return self._load(_BARE | sections | rest).fabric
        return load(sections | rest).fabric

    @property
    def _has_file(self) -> bool:
        return "file" in self.written["fabric"]

    def _sections(self, fabric: Keys, transport: Keys) -> dict[str, Any]:
        kind = transport.get("kind", self.scenario.transport.kind)
        if self._usual_node and isinstance(gpus := fabric.get("gpus"), int):
            fabric = {"gpus_per_node": node_size(self._usual_node, gpus), **fabric}
        sections = {"transport": self._transport(transport), "fabric": self._fabric(fabric, kind)}
        routing = sections["transport"].get("routing", "srv6")
        is_routed = kind not in _SOURCE_ROUTED or routing != "srv6"
        if is_routed and "detours" not in fabric:
            sections["fabric"] = _without(sections["fabric"], ("detours",))
        return sections

    def _load(self, changes: Keys) -> Scenario:
        settings = {key: value for key, value in self._settings.items() if key not in changes}
        try:
            return load(self._source, {**settings, **changes})
        except ScenarioError as refusal:
            options = "|".join(map(re.escape, changes))
            raise ScenarioError(re.sub(rf"(?m)^--set ({options}): ", "", str(refusal))) from None

    def _transport(self, keys: Keys) -> dict[str, Any]:
        written = self.written.get("transport") or {}
        if keys.get("kind", self.scenario.transport.kind) != self.scenario.transport.kind:
            written = _only(written, _OF_ANY_TRANSPORT)
        return {**written, **keys}

    def _fabric(self, keys: Keys, transport: str) -> dict[str, Any]:
        """The NIC keeps its rate, however many ports it is split into."""
        old, written = self.scenario.fabric, self.written["fabric"]
        is_single = transport in _SINGLE_PATH
        was_single = self.scenario.transport.kind in _SINGLE_PATH
        kind = keys.get("kind", old.kind)
        if (old.topology.labels and kind == old.kind) or (not keys and is_single == was_single):
            return {**written, **keys}
        # Slurm's file gives only hosts and leaves, which any fabric of tiers can have.
        keeps_file = old.wiring and not old.topology.labels and _chooses_tiers(kind)
        keeps_file = keeps_file and not keys.keys() & {"gpus", "gpus_per_t0"}
        if kind != old.kind or (self._has_file and not keeps_file):
            kept = _only(written, (*_HARDWARE, *["file", "hosts"] * bool(keeps_file)))
            kept["gpus"] = old.gpus
            if old.wiring and (keeps_file or old.gpus_per_host < old.gpus_per_node):
                kept["gpus_per_host"] = old.gpus_per_host
            kept |= _only(entries_of(old), _SHAPE) if kind == old.kind else {}
            if old.gpus_per_node > 1 or _model(kind).usual_gpus_per_node > 1:
                kept["gpus_per_node"] = old.gpus_per_node
            if all(map(_chooses_rails, (kind, old.kind))):
                kept |= _only(written, ["rails"])
        elif is_single != was_single:
            kept = {key: value for key, value in written.items() if not _QUEUES.search(key)}
        else:
            kept = dict(written)
        if "oversubscription" in keys or "gpus_per_t0" in keys:
            kept = _without(kept, ("t1_per_plane", "links_per_pair"))
        if keys.keys() & {"k", "gpus"}:
            kept = _without(kept, ("n",))
        section = kept | {"kind": kind} | dict(keys)
        ports = self._ports(section, keys, transport)
        if (kind, ports) == (old.kind, old.planes):
            return section
        section = _without(section, [k for k in kept if k not in keys and _QUEUES.search(k)])
        return _without(section, ("planes", "uplink_rate")) | _rates(old, kind, ports) | dict(keys)

    def _ports(self, section: Keys, asked: Keys, transport: str) -> int:
        kind, old = section["kind"], self.scenario
        if (model := _model(kind)).planes_key != "planes":
            ports = section.get(model.planes_key, model.usual_planes)
        elif "planes" in asked:
            ports = asked["planes"]
        elif transport in _SINGLE_PATH and old.transport.kind not in _SINGLE_PATH:
            ports = 1
        elif kind == old.fabric.kind:
            ports = old.fabric.planes
        else:
            ports = 1 if transport in _SINGLE_PATH else model.usual_planes
        if not (str(ports).isdecimal() and int(ports)):
            raise ScenarioError(f"a NIC cannot have {ports!r} ports")
        return int(ports)

    def _script(self, fabric: Fabric, faults: Any) -> tuple[dict[str, Any], dict[str, list[str]]]:
        """The faults, and the names that they use, with their targets' counterparts."""
        old, names, moved = self.scenario, dict[str, list[str]](), dict[str, list[str]]()
        faults = [entries_of(fault) for fault in self.own_faults] if faults is None else faults
        labels, wiring = fabric.topology.labels, fabric.wiring
        if fabric == old.fabric or (labels and labels == old.fabric.topology.labels):
            return {"faults": faults}, moved
        counterparts = TargetMapping(old.fabric.topology, fabric.topology)
        resolver, names_only = Resolver(old.names, old.fabric.topology), Resolver(old.names, None)

        of_file = Resolver(wiring.names if wiring else {}, fabric.topology)

        def selected(targets: list[str]) -> list[object]:
            return [part.selection for each in targets for part in of_file.parts(each)]

        def carried(targets: str | Iterable[str]) -> list[str]:
            return [new for each in _listed(targets) for new in one(each)]

        def one(target: str) -> list[str]:
            if target in old.names:
                names[target] = names.get(target) or carried(old.names[target])
                return [target]
            try:
                own = [each for item in resolver.expand(target) for each in counterparts.of(item)]
                new = list(map(names_only.unshadowed, own))
            except ValueError as reason:
                message = f"the fault on {target} has no counterpart in this {fabric.kind}"
                raise ScenarioError(f"{message}: {reason}") from None
            with suppress(ValueError):
                if wiring and selected([target]) == selected(new):
                    return [target]  # The file gives it that name here too.
            if new != [target]:
                moved[target] = new
            return new

        faults = [{**fault, "target": carried(fault["target"])} for fault in faults]
        return {"names": names, "faults": faults}, moved

    @cached_property
    def _fitted_compute(self) -> dict[str, object]:
        """A measured step time is of the original fabric. Kept, it would hide every difference."""
        changes: dict[str, object] = {**fixed_sizes(self.scenario)}
        keys = ["workload", *(f"other_jobs.{name}" for name in self.scenario.other_jobs)]
        for key, job in zip(keys, self.scenario.jobs, strict=True):
            if job.step_time_ps:
                times, fitted_ps = job.compute_times(), self._compute_ps(job)
                ratio = fitted_ps / self._compute_ps(job.model_copy(update={"step_time_ps": None}))
                forward_ps = of_slowest_stage(job.job(), times.forward_ps)
                changes[f"{key}.step_time"] = None
                changes[f"{key}.forward_time"] = TIME.write(round(ratio * forward_ps))
                changes[f"{key}.optimizer_time"] = TIME.write(round(ratio * times.optimizer_ps[0]))
        return changes

    def _compute_ps(self, job: Workload) -> int:
        old = self.scenario
        nodes = program_of_model(job, old.fabric, old.transport.mtu_bytes, old.seed).nodes
        return sum(node.time_ps for node in nodes if isinstance(node, Compute))


def _model(kind: object) -> type[Fabric]:
    """The settings of a kind. An unknown kind is refused when its variant is loaded."""
    return FABRICS.get(str(kind)) or FABRICS[str(FABRICS.default)]


def _chooses_tiers(kind: object) -> bool:
    return issubclass(_model(kind), TieredFabric)


def _chooses_rails(kind: object) -> bool:
    """Whether a kind can be wired with rails or without."""
    return "rails" in _model(kind).model_fields and _model(kind).usual_gpus_per_node == 1


def _listed(targets: str | Iterable[str]) -> Iterable[str]:
    return [targets] if isinstance(targets, str) else targets


def _only(section: Keys, keys: Iterable[str]) -> dict[str, Any]:
    return {key: section[key] for key in keys if key in section}


def _without(section: Keys, keys: Iterable[str]) -> dict[str, Any]:
    return _only(section, [key for key in section if key not in keys])


def _rates(old: Fabric, kind: str, ports: int) -> dict[str, object]:
    def share(rate_bps: int) -> str:
        return RATE.write(rate_bps * old.planes // ports // _RATE_STEP_BPS * _RATE_STEP_BPS)

    rates: dict[str, object] = {"link_rate": share(old.link_rate_bps)}
    if kind == old.kind and old.uplink_rate_bps != old.link_rate_bps:
        rates["uplink_rate"] = share(old.uplink_rate_bps)
    return rates | ({"planes": ports} if _model(kind).planes_key == "planes" else {})
