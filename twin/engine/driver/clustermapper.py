"""Clustermapper's controller: judges links by the agents' probes alone, and feeds the denylist.

A lost T0 loop counts against the NIC link. A lost T1 loop counts against the T0-T1 link, but only
if the prober's T0 loops are clean, and it takes two probers to convict. Denials stop short of half
of a NIC's ports or of a T0's uplinks, so that any two NICs always keep a path.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.results import Event
from twin.faults.timeline import Transition, TransitionKey
from twin.scenario import Clustermapper
from twin.scenario.targets.own_names import OwnNames
from twin.topology.interface import Topology
from twin.topology.selections import Selection, only

_CLEAN_GAPS = 10
"""A link is cleared after this many times the answers that it averaged between two losses."""


class Link(NamedTuple):
    plane: int
    device: int
    """A NIC, or with an uplink a T0."""
    uplink: int
    """-1 for a NIC link."""


@dataclass
class _Suspect:
    misses: int = 0
    probes: int = 0
    """From the first miss to the last."""
    clean: int = 0
    witnesses: set[int] = field(default_factory=set)
    is_reported: bool = False
    is_denied: bool = False


class Controller:
    def __init__(self, topology: Topology, settings: Clustermapper) -> None:
        assert topology.two_tiers is not None, "the loader refuses any other fabric"
        self._fabric, self._settings = topology.two_tiers, settings
        self._suspects: dict[Link, _Suspect] = {}
        self._denied: Counter[tuple[int, int]] = Counter()
        self.next_ps = settings.period_ps

    def review(self, loops: NDArray[Any]) -> tuple[list[Event], list[Transition]]:
        """Take a period's loops, by (NIC, plane, slot), at `next_ps`."""
        loops = loops.reshape(self._fabric.gpus, self._fabric.planes, -1)
        self._weigh(loops)
        changed = [link for link in sorted(self._suspects) if self._changes_verdict(link)]
        denials = [change for link in changed for change in self._update_denylist(link)]
        events = [
            event
            for is_bad in (True, False)
            for event in self._events(
                [x for x in changed if self._suspects[x].is_reported == is_bad], is_bad
            )
        ]
        for link, suspect in list(self._suspects.items()):
            if not suspect.is_reported and (
                link in changed or suspect.clean >= self._settings.memory
            ):
                del self._suspects[link]
        self.next_ps += self._settings.period_ps
        return events, denials

    def _weigh(self, loops: NDArray[Any]) -> None:
        missed = loops["sent"] > loops["returned"]
        losers = {Link(plane, nic, -1): nic for nic, plane in np.argwhere(missed[:, :, 0]).tolist()}
        doubted = np.zeros(missed.shape[:2], bool)
        for link in (*losers, *self._suspects):
            if link.uplink < 0:
                doubted[link.device, link.plane] = True
        trusted = (loops["sent"] > 0) & ~doubted[:, :, None]
        for nic, plane, slot in np.argwhere(missed & trusted).tolist():
            t0 = self._fabric.leaf_of(nic)
            losers[Link(plane, t0, int(loops["uplink"][nic, plane, slot]))] = nic
        for link, suspect in self._suspects.items():
            gpus = self._fabric.gpus_under(link.device)
            under = slice(gpus.start, gpus.stop, gpus.step), link.plane
            suspect.clean += link.uplink < 0 or bool(
                trusted[under][loops["uplink"][under] == link.uplink].any()
            )
        for link, nic in losers.items():
            suspect = self._suspects.setdefault(link, _Suspect(clean=1))
            suspect.misses, suspect.probes = suspect.misses + 1, suspect.probes + suspect.clean
            suspect.clean = 0
            suspect.witnesses.add(nic)

    def _changes_verdict(self, link: Link) -> bool:
        suspect, before = self._suspects[link], self._suspects[link].is_reported
        if before:
            needed = min(_CLEAN_GAPS * suspect.probes / suspect.misses, self._settings.memory)
            suspect.is_reported = suspect.clean < needed
        else:
            witnesses = 1 if link.uplink < 0 else min(2, len(self._fabric.gpus_under(link.device)))
            has_proof = (
                suspect.misses >= self._settings.misses and len(suspect.witnesses) >= witnesses
            )
            suspect.is_reported = has_proof
        return suspect.is_reported != before

    def _selection(self, link: Link) -> Selection:
        if link.uplink < 0:
            return self._fabric.nic_links(only(link.device), only(link.plane))
        return self._fabric.element("link", self._fabric.uplink_port(*link))

    def _update_denylist(self, link: Link) -> list[Transition]:
        suspect, is_nic_link = self._suspects[link], link.uplink < 0
        owner = (link.device, -1 if is_nic_link else link.plane)
        ports = self._fabric.planes if is_nic_link else self._fabric.uplinks
        deny = suspect.is_reported and self._settings.deny and 2 * (self._denied[owner] + 1) < ports
        if deny == suspect.is_denied:
            return []
        suspect.is_denied = deny
        self._denied[owner] += 1 if deny else -1
        selection = self._selection(link)
        return [
            Transition(
                time_ps=self.next_ps,
                begins=deny,
                effect="deny",
                value=0.0,
                direction="both",
                selection=selection,
                key=TransitionKey(-1, *link),
                fault=-1,
                kind="drain",
                target=selection.name,
                event=None,
                detected=True,
            )
        ]

    def _switch_of(self, link: Link) -> tuple[str, int]:
        """The switch at a link's upper end, and how many links it has to the tier below."""
        fabric = self._fabric
        if link.uplink < 0:
            t0 = fabric.leaf_of(link.device)
            return f"p{link.plane}-t0-{t0}", len(fabric.gpus_under(t0))
        t1 = link.uplink // fabric.links_per_pair
        return f"p{link.plane}-t1-{t1}", fabric.ports_per_t1

    def _events(self, links: list[Link], is_bad: bool) -> Iterable[Event]:
        """When all the links below a switch change at once, it is the switch that is named."""
        by_switch: dict[tuple[str, int], list[Link]] = {}
        for link in links:
            by_switch.setdefault(self._switch_of(link), []).append(link)
        for (switch, count), some in by_switch.items():
            if len(some) == count > 1:
                yield self._event(switch, "t0" if some[0].uplink < 0 else "t1", some, is_bad)
                continue
            for link in some:
                element = "nic_link" if link.uplink < 0 else "t0_t1_link"
                yield self._event(self._selection(link).name, element, [link], is_bad)

    def _event(self, target: str, element: str, links: list[Link], is_bad: bool) -> Event:
        suspects = [self._suspects[link] for link in links]
        details: dict[str, Any] = {"target": target, "element": element}
        if not is_bad:
            message = f"Clustermapper finds {target} healthy again"
            return Event(self.next_ps, "mapper_cleared", message, details)
        lost, probes = sum(s.misses for s in suspects), sum(s.probes for s in suspects)
        denied = any(suspect.is_denied for suspect in suspects)
        details |= {"lost_probes": lost, "probes": probes, "denied": denied}
        message = f"Clustermapper finds {target} bad: {lost} of {probes} probes lost"
        return Event(self.next_ps, "mapper_found", message + "; denied" * denied, details)


def renamed(finding: Event, own: OwnNames) -> Event:
    """The finding with the user's name for its target."""
    old, new = finding.details["target"], own.of(finding.details["target"])
    message = finding.message.replace(old, new, 1)
    return finding._replace(message=message, details=finding.details | {"target": new})
