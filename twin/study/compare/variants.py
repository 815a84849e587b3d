"""One workload and fault script, moved to another fabric or transport."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from twin.scenario import Fabric, Scenario, ScenarioError, Workload, load
from twin.scenario.loader import as_written
from twin.scenario.saving import entries_of
from twin.scenario.training_program import program_of_model
from twin.scenario.units import RATE, SECOND, TIME
from twin.study.compare.counterparts import Counterparts
from workloads import Compute

Keys = Mapping[str, Any]

_SINGLE_PATH = ("roce", "infiniband")
_HARDWARE = (
    *("gpus", "gpus_per_node", "nvlink_rate", "nvlink_latency", "nic", "switch"),
    *("link_latency", "switch_latency", "nic_latency", "uplink_latency"),
)
_SHAPE = ("gpus_per_t0", "t1_per_plane", "links_per_pair", "oversubscription", "n", "k", "tiers")
_QUEUES = re.compile("trim|queue|ecn_|buffer|control_")
_OF_ANY_TRANSPORT = ("mtu", "max_write", "first_psn", "qp_state", "qp_memory", "qp_miss")
_SMALLEST_JOB = {"step": [{"op": "compute", "time": "1ms"}]}
_BARE = dict.fromkeys(("names", "faults", "other_jobs", "clustermapper", "payload"))
_RATE_STEP_BPS = 10**6


class Variant(NamedTuple):
    scenario: Scenario
    moved: dict[str, list[str]]
    """The targets that are others here."""
    left_out: list[str]
    """Keys of the original that do not carry over."""


class Original:
    """A scenario as it was written, so that each variant derives its own defaults."""

    def __init__(self, source: str, settings: Mapping[str, object]) -> None:
        self._source, self._settings = source, settings
        self.scenario, self.written = load(source, settings), as_written(source, settings)

    def variant(self, fabric: Keys, transport: Keys, changes: Keys | None = None) -> Variant:
        """Empty keys leave a section as it is. Raises ScenarioError."""
        sections = self._sections(fabric, transport)
        left_out = [
            f"{name}.{key}"
            for name, section in sections.items()
            for key in self.written.get(name) or {}
            if key not in section
        ]
        changes = {**self._fitted_compute, **(changes or {})}
        network = self.network(fabric, transport, "packet")
        script, moved = self._script(network, changes.pop("faults", None))
        return Variant(self._load(sections | script | changes), moved, left_out)

    def rebuilt(self, fabric: Keys, transport: Keys, changes: Keys) -> Scenario:
        """Like `variant`, but any faults in `changes` name elements of the new fabric."""
        own = {"names": None, "faults": None, **self._fitted_compute, **changes}
        return self._load(self._sections(fabric, transport) | own)

    def ports_under(self, transport: Keys) -> dict[str, Any]:
        """The fabric's keys that keep a NIC's ports in a Clos of another depth."""
        old, kind = self.scenario.fabric, transport.get("kind", self.scenario.transport.kind)
        return (
            {"planes": old.planes} if old.kind == "multiplane" and kind not in _SINGLE_PATH else {}
        )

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
        sections = {"transport": self._transport(transport), "fabric": self._fabric(fabric, kind)}
        is_routed = kind != "mrc" or sections["transport"].get("routing", "srv6") != "srv6"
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
        if old.kind == kind == "cabled" or (not keys and is_single == was_single):
            return {**written, **keys}
        if kind != old.kind or self._has_file:
            kept = _only(written, _HARDWARE) | {"gpus": old.gpus}
            kept |= _only(entries_of(old), _SHAPE) if kind == old.kind else {}
            if old.gpus_per_node > 1 or kind == "rail":  # A rail's default is nodes of 8.
                kept["gpus_per_node"] = old.gpus_per_node
        elif is_single != was_single:
            kept = {key: value for key, value in written.items() if not _QUEUES.search(key)}
        else:
            kept = dict(written)
        if "oversubscription" in keys or "gpus_per_t0" in keys:
            kept = _without(kept, ("t1_per_plane", "links_per_pair"))
        if keys.keys() & {"k", "gpus"}:
            kept = _without(kept, ("n",))
        section = kept | {"kind": kind} | dict(keys)
        ports = _ports(section, keys, old, is_single)
        if (kind, ports) == (old.kind, old.planes):
            return section
        section = _without(section, [k for k in kept if k not in keys and _QUEUES.search(k)])
        return _without(section, ("planes", "uplink_rate")) | _rates(old, kind, ports) | dict(keys)

    def _script(self, fabric: Fabric, faults: Any) -> tuple[dict[str, Any], dict[str, list[str]]]:
        """The faults, and the names that they use, with their targets' counterparts."""
        old, names, moved = self.scenario, dict[str, list[str]](), dict[str, list[str]]()
        faults = [entries_of(fault) for fault in old.faults] if faults is None else faults
        if fabric == old.fabric:
            return {"faults": faults}, moved
        counterparts = Counterparts(old.fabric, fabric)

        def carried(targets: str | Iterable[str]) -> list[str]:
            return [new for each in _listed(targets) for new in one(each)]

        def one(target: str) -> list[str]:
            if target in old.names:
                names[target] = names.get(target) or carried(old.names[target])
                return [target]
            try:
                new = counterparts.of(target)
            except ValueError as reason:
                message = f"the fault on {target} has no counterpart in this {fabric.kind}"
                raise ScenarioError(f"{message}: {reason}") from None
            if new != [target]:
                moved[target] = new
            return new

        faults = [{**fault, "target": carried(fault["target"])} for fault in faults]
        return {"names": names, "faults": faults}, moved

    @cached_property
    def _fitted_compute(self) -> dict[str, object]:
        """A measured step time is of the original fabric. Kept, it would hide every difference."""
        changes: dict[str, object] = {}
        keys = ["workload", *(f"other_jobs.{name}" for name in self.scenario.other_jobs)]
        for key, job in zip(keys, self.scenario.jobs, strict=True):
            if job.step_time_ps:
                times = {"step_time_ps": None, "forward_time_ps": SECOND}
                ratio = self._compute_ps(job) / self._compute_ps(job.model_copy(update=times))
                changes[f"{key}.step_time"] = None
                changes[f"{key}.forward_time"] = TIME.write(round(ratio * SECOND))
        return changes

    def _compute_ps(self, job: Workload) -> int:
        old = self.scenario
        nodes = program_of_model(job, old.fabric, old.transport.mtu_bytes, old.seed).nodes
        return sum(node.time_ps for node in nodes if isinstance(node, Compute))


def _listed(targets: str | Iterable[str]) -> Iterable[str]:
    return [targets] if isinstance(targets, str) else targets


def _only(section: Keys, keys: Iterable[str]) -> dict[str, Any]:
    return {key: section[key] for key in keys if key in section}


def _without(section: Keys, keys: Iterable[str]) -> dict[str, Any]:
    return _only(section, [key for key in section if key not in keys])


def _ports(section: Keys, asked: Keys, old: Fabric, is_single: bool) -> int:
    kind = section["kind"]
    if kind == "zcube":
        ports = section.get("k", 2)
    elif "planes" in asked or is_single:
        ports = asked.get("planes", 1)
    elif kind == old.kind:
        ports = old.planes
    else:
        ports = Fabric.model_fields["planes"].default if kind == "multiplane" else 1
    if not (str(ports).isdecimal() and int(ports)):
        raise ScenarioError(f"a NIC cannot have {ports!r} ports")
    return int(ports)


def _rates(old: Fabric, kind: str, ports: int) -> dict[str, object]:
    def share(rate_bps: int) -> str:
        return RATE.write(rate_bps * old.planes // ports // _RATE_STEP_BPS * _RATE_STEP_BPS)

    rates: dict[str, object] = {"link_rate": share(old.link_rate_bps)}
    if kind == old.kind and old.uplink_rate_bps != old.link_rate_bps:
        rates["uplink_rate"] = share(old.uplink_rate_bps)
    return rates | ({} if kind == "zcube" else {"planes": ports})
