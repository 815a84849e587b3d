"""The maintenance that is asked about: which elements are rebooted, and which are drained."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twin.errors import OptionError
from twin.scenario import Fault, Scenario
from twin.scenario.fault_kinds import DownFault, DrainFault, RebootFault
from twin.scenario.targets.resolver import Resolver
from twin.study.whatif.batches import Batch
from twin.study.whatif.today import outage_from_now, relocated, some, with_ranks
from twin.topology.selections import Selection

MOST_TARGETS = 65_536
_HOSTS = ("host", "node")
_TAKES = {
    "--reboot": (("switch", "plane", *_HOSTS), "only switches, planes and hosts reboot"),
    "--drain": (
        ("switch", "plane", "link", "nic_link", "nic", *_HOSTS),
        "a GPU has no paths to deny; name its NIC or its host",
    ),
}


class Actions(NamedTuple):
    """What is done to some targets, in this order."""

    evict: Batch
    drain: Batch
    reboot: Batch

    def of(self, target: str) -> list[str]:
        return [action for action, targets in self._asdict().items() if target in targets]

    def facts(self) -> dict[str, list[str]]:
        return {action: list(targets) for action, targets in self._asdict().items()}

    def describe(self, in_full: bool = False) -> str:
        """Such as "drain and reboot a, b"."""
        verbs: dict[Batch, list[str]] = {}
        for action, targets in self._asdict().items():
            if targets:
                verbs.setdefault(targets, []).append(action)
        named = ",".join if in_full else some
        return "; ".join(f"{' and '.join(own)} {named(each)}" for each, own in verbs.items())


class Work:
    """Its targets are single elements, each by the user's own name where it has one."""

    def __init__(self, scenario: Scenario, reboot: Sequence[str], drain: Sequence[str]) -> None:
        if not (reboot or drain):
            raise OptionError("give --reboot or --drain, or both, as in --reboot p0-t1-3")
        self._scenario, self._resolver = (
            scenario,
            Resolver(scenario.names, scenario.fabric.topology),
        )
        self._names: dict[str, str] = {}
        self._hosts: set[str] = set()
        self._reboot = dict.fromkeys(self._opened("--reboot", reboot))
        self._drain = dict.fromkeys(self._opened("--drain", drain))
        self.targets: Batch = tuple(self._reboot | self._drain)
        hosts = [target for target in self.targets if target in self._hosts]
        self.with_ranks = dict.fromkeys(with_ranks(scenario, hosts) if hosts else ())
        """The hosts that the job must leave first."""

    def _opened(self, flag: str, targets: Sequence[str]) -> Iterator[str]:
        if not all(targets):
            raise OptionError(f"{flag} needs names between its commas, as in p0-t1-3,p1-t1-3")
        topology, count = self._scenario.fabric.topology, 0
        for target in targets:
            selections = self._selected(flag, target)
            if (count := count + sum(each.count for each in selections)) > MOST_TARGETS:
                raise OptionError(f"{flag}: a plan takes {MOST_TARGETS:,} elements at most")
            is_one = target in self._scenario.names and sum(s.count for s in selections) == 1
            for selection in selections:
                for element in (topology.nth(selection, n) for n in range(selection.count)):
                    own = target if is_one else self._scenario.own_names.of(element.name)
                    name = self._names.setdefault(element.name, own)
                    self._hosts.update([name] * element.computes)
                    yield name

    def _selected(self, flag: str, target: str) -> list[Selection]:
        """A node stands for its hosts."""
        (kinds, refusal), topology = _TAKES[flag], self._scenario.fabric.topology
        try:
            selections = [part.selection for part in self._resolver.parts(target)]
        except ValueError as error:
            raise OptionError(f"{flag}: {error}") from None
        if wrong := [each.name for each in selections if each.kind not in kinds]:
            raise OptionError(f"{flag}: {wrong[0]}: {refusal}")
        size = topology.gpus_per_host
        return [
            topology.numbered("host", range(each.gpus.start // size, each.gpus.stop // size))
            if each.computes
            else each
            for each in selections
        ]

    def actions(self, batch: Batch) -> Actions:
        chosen = self.with_ranks, self._drain, self._reboot
        return Actions(*(tuple(name for name in batch if name in each) for each in chosen))

    def faults(self, batch: Batch, lead_ps: int) -> list[Fault]:
        """For a trial. A reboot comes so long after a drain, so that no packet is on its way."""
        _, drain, reboot = self.actions(tuple(name for name in batch if name not in self._hosts))
        hosts = [outage_from_now(self._scenario, [name]) for name in batch if name in self._hosts]
        places = filter(None, relocated(self._scenario, hosts) if hosts else ())
        faults = (
            DownFault.model_construct(target=tuple(name for at in places for name in at.target)),
            DrainFault.model_construct(target=drain),
            RebootFault.model_construct(target=reboot, at_ps=lead_ps if drain else None),
        )
        return [fault for fault in faults if fault.target]
