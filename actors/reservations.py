"""Reserving CPUs and memory on a Ray cluster. A reservation that waits makes an autoscaler grow."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import ray
from ray.util.placement_group import PlacementGroup

from actors.autoscaler import Autoscaler, autoscaler
from actors.cluster import Patience, free_cpus
from actors.connection import head_answers
from actors.errors import ClusterError
from actors.nodes import known_nodes, lost_among, require_head

MemoryFor = Callable[[int], Sequence[int]]
"""The bytes that each actor needs, of the actors that suit so many CPUs."""

_RESERVE_S = 5
_POLL_S = 0.5
_STATUS_EVERY_S = 5
_REMIND_S = 30
REACT_S = 10
"""An autoscaler that launches nothing in two of its default rounds is not going to."""
_LEAST_BYTES = 2**20
_SLIVER = 0.001
_HAS_SELECTORS = tuple(map(int, ray.__version__.split(".")[:2])) >= (2, 49)
"""Before, a group cannot name its nodes. So it waits until Ray has noticed a silent one, and needs
a sliver of a CPU to keep off nodes that have none."""


class Reservation(NamedTuple):
    group: PlacementGroup
    cpus: int
    """The number of CPUs for which the actors were chosen."""


class Survey:
    """The nodes at one moment. A group placed on a silent one would hang for minutes."""

    def __init__(self) -> None:
        require_head()
        nodes = {name: node for name, node in known_nodes().items() if node.cpus > 0}
        self._silent = lost_among(nodes)
        self.workers = {name: node for name, node in nodes.items() if name not in self._silent}
        self.is_usable = _HAS_SELECTORS or not self._silent
        self.free_cpus = max(0, free_cpus() - int(sum(nodes[name].cpus for name in self._silent)))

    def could_hold(self, memory: Sequence[int]) -> bool:
        sizes = [node.memory_bytes for node in self.workers.values()]
        return bool(sizes) and max(memory) <= max(sizes) and sum(memory) <= sum(sizes)

    def request(self, memory: Sequence[int], *, shared: bool = False) -> PlacementGroup:
        """Asks for a CPU and the memory for each actor, or, if `shared`, for the memory alone.

        Either way, only nodes that have CPUs can give it.
        """
        cpus: dict[str, float] = {"CPU": 1}
        nodes = self._not_silent
        if shared:
            cpus, nodes = (
                {} if _HAS_SELECTORS else {"CPU": _SLIVER},
                f"in({','.join(self.workers)})",
            )
        return self._request([{**cpus, "memory": max(n, _LEAST_BYTES)} for n in memory], nodes)

    def request_cpu(self) -> PlacementGroup:
        """Asks for a CPU alone. An autoscaler launches no node for memory that its configuration
        does not list, and many list none."""
        return self._request([{"CPU": 1}], self._not_silent)

    @property
    def _not_silent(self) -> str | None:
        return f"!in({','.join(self._silent)})" if self._silent else None

    def _request(self, bundles: list[dict[str, float]], nodes: str | None) -> PlacementGroup:
        options: dict[str, Any] = {}
        if nodes and _HAS_SELECTORS:
            options["bundle_label_selector"] = [{"ray.io/node-id": nodes}] * len(bundles)
        group: PlacementGroup = ray.util.placement_group(bundles, strategy="SPREAD", **options)
        return group


def nodes_of(group: PlacementGroup) -> list[str]:
    """The node of each bundle, or none while the group waits."""
    table = ray.util.placement_group_table(group)
    if table["state"] != "CREATED":
        return []
    return [table["bundles_to_node_id"][index] for index in range(group.bundle_count)]


def release(*groups: PlacementGroup) -> None:
    if groups and head_answers():
        for group in groups:
            ray.util.remove_placement_group(group)


def reserve(
    memory_for: MemoryFor, worth: int, patience: Patience, least_for: MemoryFor | None = None
) -> Reservation:
    """Takes the free CPUs that the work can use, and asks for `worth` of them if fewer are free.

    What does not come is done without: there are then fewer actors, or they share CPUs. Only the
    memory, on nodes that have CPUs, is indispensable: that of `least_for`, if it is given.
    """
    survey = Survey()
    cpus = max(worth, survey.free_cpus)
    if len(memory_for(cpus)) <= survey.free_cpus and (group := _placed(survey, memory_for(cpus))):
        return Reservation(group, cpus)
    wait = _Wait(memory_for(worth), patience)
    granted = survey.free_cpus
    if not wait.is_over and (patience.insists or autoscaler() is not Autoscaler.ABSENT):
        granted = wait.for_more()
        while patience.insists and granted < len(memory_for(worth)) and not wait.is_over:
            granted = wait.for_more()
    if least_for and (reservation := _make_do(memory_for, worth, granted)):
        return reservation
    memory_for = least_for or memory_for
    wait.memory = memory_for(worth)
    while not (reservation := _make_do(memory_for, worth, granted)):
        if wait.is_over:
            raise ClusterError(wait.refusal())
        granted = wait.for_more()
    return reservation


def _make_do(memory_for: MemoryFor, worth: int, granted: int) -> Reservation | None:
    survey = Survey()
    cpus = max(granted, survey.free_cpus, 1)
    memory = memory_for(cpus)
    if len(memory) <= max(granted, survey.free_cpus) and (group := _placed(survey, memory)):
        return Reservation(group, cpus)
    for count in sorted({min(cpus, worth), worth}):  # More actors are smaller, and may yet fit.
        if group := _placed(survey, memory_for(count), shared=True):
            return Reservation(group, count)
    return None


def _placed(survey: Survey, memory: Sequence[int], shared: bool = False) -> PlacementGroup | None:
    if not (survey.is_usable and survey.could_hold(memory)):
        return None
    with ExitStack() as stack:
        group = survey.request(memory, shared=shared)
        stack.callback(release, group)
        deadline_s = time.monotonic() + _RESERVE_S
        while not nodes_of(group):
            if time.monotonic() > deadline_s:
                return None
            time.sleep(0.02)
        stack.pop_all()
    return group


class _Wait:
    """A wait for a CPU and some memory for each actor."""

    def __init__(self, memory: Sequence[int], patience: Patience) -> None:
        self.memory, self._patience = memory, patience
        self._began_s = time.monotonic()
        self._remind_s = self._began_s

    @property
    def _needs(self) -> str:
        count = len(self.memory)
        return f"{count} CPU{'s' * (count > 1)} and {_gigabytes(sum(self.memory))} of memory"

    @property
    def is_over(self) -> bool:
        return time.monotonic() - self._began_s >= self._patience.limit_s

    def for_more(self) -> int:
        """Waits until all has come, or no more is likely to, and returns how many CPUs came.

        Each actor's part is asked for apart. An autoscaler gives a group all or nothing.
        """
        if not (survey := Survey()).is_usable:
            self._remind(0)
            time.sleep(_POLL_S)
            return 0
        groups: list[PlacementGroup] = []
        try:
            groups.extend(survey.request([each]) for each in self.memory)
            granted = self._until_quiet(groups)
            could_fit = not survey.workers or survey.could_hold([max(self.memory)])
            if could_fit and granted < len(groups) and not self.is_over:
                for index, group in enumerate(groups):
                    if not nodes_of(group):
                        release(group)
                        groups[index] = survey.request_cpu()
                granted = self._until_quiet(groups)
            return granted
        finally:
            release(*groups)

    def _until_quiet(self, groups: Sequence[PlacementGroup]) -> int:
        granted, news_s = 0, time.monotonic()
        status_s = news_s + _STATUS_EVERY_S
        while True:
            time.sleep(_POLL_S)
            require_head()
            before, granted = granted, sum(bool(nodes_of(group)) for group in groups)
            if granted == len(groups) or self.is_over:
                return granted
            self._remind(granted)
            if granted > before:
                news_s = time.monotonic()
            if time.monotonic() >= status_s:
                status_s = time.monotonic() + _STATUS_EVERY_S
                if autoscaler() is Autoscaler.LAUNCHING:
                    news_s = time.monotonic()
                elif time.monotonic() - news_s >= REACT_S:
                    return granted

    def _remind(self, granted: int) -> None:
        if (now_s := time.monotonic()) >= self._remind_s:
            self._remind_s = now_s + _REMIND_S
            left_s = self._began_s + self._patience.limit_s - now_s
            self._patience.note(
                f"Waiting up to {math.ceil(left_s)} s for the Ray cluster to give {self._needs}. "
                f"It has room for {granted} of the {len(self.memory)} so far."
            )

    def refusal(self) -> str:
        sizes = [node.memory_bytes for node in Survey().workers.values()]
        has = "It has no node with CPUs"
        if sizes:
            has = (
                f"Its nodes with CPUs offer {_gigabytes(sum(sizes))} when idle, and the largest "
                f"{_gigabytes(max(sizes))}"
            )
        return (
            f"the Ray cluster had no room within {self._patience.limit_s:g} s for {self._needs}, "
            f"of which {_gigabytes(max(self.memory))} must be on one node. {has}. Add nodes, or "
            "wait longer with --ray-wait."
        )


def _gigabytes(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:,.1f} GB"
