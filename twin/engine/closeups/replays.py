"""Replays an op that was under way when a fault began, changed or ended, at the real times.

A replay knows only the past. So each further transition has the op replayed once more.
"""

import zlib
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from twin.engine.closeups.calibrator import Calibrator, Measured
from twin.engine.closeups.experiment import Script, from_the_outset
from twin.engine.closeups.fault_tracker import FaultTracker, TrackedFault
from twin.engine.closeups.findings import Findings
from twin.engine.closeups.outages import Outages
from twin.engine.closeups.responses import Responses
from twin.engine.closeups.samples import FULL_ROUNDS
from twin.engine.closeups.sites import Site
from twin.engine.flow import entries
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity.model import CapacityModel
from twin.engine.flow.state import BLOCKED, DUE, MOVING, RUNNING, STALLED, TRANSFERS
from twin.faults.counts import MOST_BACKGROUND
from twin.faults.timeline import Transition
from twin.jit import NONE
from workloads.program import Numbers

_STEADY_SHARE = 1 / 3
"""How far a round has come when it stands for the middle of a longer op: past its start, with
time left to recover."""
_START_CLASSES = 32
"""Ranks begin at so many different times at most, since each is a role of the program."""
_MOST_FAULTS = 16
"""A replay has the latest so many, and that of a long op fewer, so that a storm stays cheap."""
_CLASSES_PER_DOUBLING = 8
"""Replays are alike if the times between their transitions are within 9%."""


class _Replay(NamedTuple):
    """It has a row and a time for each of its faults. Times count from its last transition."""

    responses: list[int]
    last_lost_ps: list[int]
    ends_after_ps: int


class _Window(NamedTuple):
    """What one op has met."""

    faults: list[TrackedFault]
    before: list[Transition]
    """What its connections had already found."""
    changes: list[Transition]
    start_ps: int
    starts_ps: Numbers | None
    """Of each GPU, if they are to be the real ones."""


class Replays:
    def __init__(
        self,
        built: BuiltModel,
        calibrator: Calibrator,
        responses: Responses,
        findings: Findings,
        faults: FaultTracker,
        outages: Outages,
    ) -> None:
        self._built, self._model = built, built.model
        self._calibrator, self._findings = calibrator, findings
        self._faults, self._outages = faults, outages
        self._sites, self._baselines = responses.sites, responses.baselines
        self._alike: dict[Hashable, list[_Replay]] = {}
        self.current: dict[Hashable, _Replay] = {}
        """Those since the last transition, each of which serves all the groups of its op."""

    def supply(self, index: int, capacity: CapacityModel) -> None:
        model, stream = self._model, self._model.streams[:][index]
        op, bundle = model.flows[:][["op", "bundle"]][stream["flow"]].item()
        impacts = model.impacts[model.bundles["first_impact"][bundle] :]
        impacts = impacts[: model.bundles["impacts"][bundle]]
        is_new = not stream["replayed_ps"] or stream["replay_ends_ps"] < model.now_ps
        is_waiting = stream["state"] == STALLED or model.bundles["held_ps"][bundle] > model.now_ps
        if stream["replayed_ps"] and is_new and is_waiting:
            entries.take_replay(model, index, False)
            return
        if is_new:
            has_settled = stream["is_long"] or stream["replayed_ps"]
            stream["settled_ps"] = stream["owed_ps"] if has_settled else 0
            stream["window_ps"] = max(stream["opened_ps"], stream["replayed_ps"])
        is_changed = impacts["changed_ps"] > stream["window_ps"]
        rows = np.flatnonzero(is_changed | (impacts["situation"] != NONE))
        most = MOST_BACKGROUND + 1 if stream["is_long"] else _MOST_FAULTS
        rows = np.sort(rows[np.argsort(impacts["changed_ps"][rows], kind="stable")][-most:])
        if not len(rows):
            entries.take_replay(model, index, False)
            return
        numbers = impacts["fault"][rows].tolist()
        if is_new:
            stream["replay_starts_ps"] = self._start_ps(stream, op, numbers)
        tracked = self._faults.faults
        others = {each for number in numbers for each in tracked[number].background}
        if self._findings.healthy[model.ops["shape"][op]].is_whole:
            # A fault that hits nothing can still free a QP, or leave it no other way.
            others = {n for n, each in tracked.items() if each.was_after(stream["window_ps"])}
        both = sorted(sorted((others - {*numbers}) & tracked.keys())[-most:] + numbers)
        key = int(self._sites.stage_of[op]), int(stream["step"]), *both
        if key not in self.current:
            unmet = impacts["fault"][impacts["age_packets"] <= 0].tolist()
            window = self._window(stream, op, both, unmet)
            self.current[key] = self._replay(stream, op, bundle, window, capacity)
        replay, places = self.current[key], np.searchsorted(both, numbers)
        last_ps = self._known_ps(stream, impacts["changed_ps"][rows].tolist())
        # What the other faults lose over a longer time is counted from their responses.
        is_all = stream["window_ps"] == stream["opened_ps"] and not stream["is_long"]
        impacts["replay"][rows] = np.where(
            is_changed[rows] | is_all, np.take(replay.responses, places), NONE
        )
        impacts["replay_lost_ps"][rows] = last_ps + np.take(replay.last_lost_ps, places)
        stream["replay_ends_ps"] = last_ps + replay.ends_after_ps
        entries.take_replay(model, index, True)

    def _known_ps(self, stream: Any, changes_ps: Iterable[int]) -> int:
        """The time up to which the flow model has had the stream wait for its faults."""
        return max(
            int(stream["window_ps"]), *changes_ps, self._model.now_ps * (stream["state"] != DUE)
        )

    def _start_ps(self, stream: Any, op: int, numbers: list[int]) -> int:
        """When a sample would have had to begin, to be as far at the first transition. NONE if its
        ranks can begin when the real ones did."""
        healthy = self._findings.healthy[self._model.ops["shape"][op]]
        is_to_scale = stream["left"] == 1 or (healthy.is_whole and not stream["is_long"])
        if is_to_scale and stream["window_ps"] == stream["opened_ps"]:
            return NONE
        changes = (each for number in numbers for each in self._faults.faults[number].changes)
        times_ps = (each.time_ps for each in changes if each.time_ps > stream["window_ps"])
        first_ps, done = min(times_ps, default=self._model.now_ps), 1 - stream["left"]
        if stream["state"] == STALLED:
            first_ps = min(first_ps, stream["updated_ps"] + stream["tail_ps"])
        elif stream["is_long"] and done:
            done = _STEADY_SHARE
        return int(first_ps - done * healthy.baseline.op_ps if done else stream["window_ps"])

    def _starts_ps(self, stream: Any, op: int) -> tuple[int, Numbers]:
        """When the op began, and how much later each GPU did. The rest are taken to begin now."""
        model, pattern = self._model, self._built.pattern_of_op[op]
        ranks = pattern.ranks[:, :1] if model.ops["kind"][op] == TRANSFERS else pattern.ranks
        first_flow = stream["flow"] - model.flows["bundle"][stream["flow"]] + pattern.first_bundle
        firsts = model.flows["first_participant"][first_flow + pattern.bundle_of_row]
        tasks = model.tasks[:][model.participants[:][firsts[:, None] + ranks["participant"]]]
        ahead = model.cohorts["step"][tasks["cohort"]] - stream["step"]
        is_in_it = (ahead == 0) & (tasks["state"] == RUNNING)
        start_ps = int(tasks["start_ps"][is_in_it].min(initial=stream["opened_ps"]))
        is_late = (ahead < 0) | ((ahead == 0) & (tasks["state"] == BLOCKED))
        is_known = (ahead == 0) | (tasks["start_ps"] <= stream["begun_ps"])  # or has begun again
        delays_ps = np.where(is_late, model.now_ps, tasks["start_ps"] * is_known) - start_ps
        unit_ps = max(1, delays_ps.max() // _START_CLASSES)
        starts_ps = np.zeros(len(self._built.cohort_of), np.int64)
        starts_ps[ranks["gpu"]] = (delays_ps.clip(0) + unit_ps // 2) // unit_ps * unit_ps
        return start_ps, starts_ps

    def _window(self, stream: Any, op: int, numbers: list[int], unmet: list[int]) -> _Window:
        tracked, since_ps = self._faults.faults, int(stream["window_ps"])
        start_ps, starts_ps = int(stream["replay_starts_ps"]), None
        if start_ps == NONE:
            start_ps, starts_ps = self._starts_ps(stream, op)
            since_ps = min(since_ps, start_ps)
        before: list[Transition] = []
        changes: list[Transition] = []
        for number in numbers:
            earlier = tracked[number].in_force(since_ps)
            is_unmet = number in unmet and not tracked[number].changes[0].detected
            (changes if is_unmet else before).extend(earlier)
            changes += [each for each in tracked[number].changes if each.time_ps > since_ps]
        changes.sort(key=lambda each: (each.time_ps, not each.begins))
        return _Window([tracked[n] for n in numbers], before, changes, start_ps, starts_ps)

    def _replay(
        self, stream: Any, op: int, bundle: int, window: _Window, capacity: CapacityModel
    ) -> _Replay:
        """Like replays are run until they have had a close-up's budget, and then drawn from."""
        shape, kind_of = int(self._model.ops["shape"][op]), self._faults.kind_of
        healthy = self._findings.healthy[shape]
        start_ps = max(window.start_ps, int(stream["opened_ps"]) * (window.starts_ps is not None))
        times_ps = np.maximum([start_ps, *(each.time_ps for each in window.changes)], start_ps)
        times_ps = np.append(times_ps, self._known_ps(stream, times_ps.tolist()))
        gaps = np.diff(times_ps) + (np.arange(len(times_ps) - 1) == 0) * healthy.baseline.op_ps
        classes = np.round(_CLASSES_PER_DOUBLING * np.log2(gaps + 1)).astype(int).tolist()
        places = {each.occurrence: place for place, each in enumerate(window.faults)}
        steps = [(places.get(each.key.occurrence), kind_of([each])) for each in window.changes]
        setting = shape, not stream["step"], self._outages.is_cut(bundle), kind_of(window.before)
        key = setting, tuple(each.situation for each in window.faults), *steps, *classes
        alike = self._alike.setdefault(key, [])
        if len(alike) < healthy.rounds // FULL_ROUNDS or not alike:
            alike.append(self._measure(stream, op, bundle, window, capacity))
            return alike[-1]
        return alike[zlib.crc32(b"%d %d" % (op, self._model.now_ps)) % len(alike)]

    def _round(
        self, stream: Any, site: Site, window: _Window, correction: float
    ) -> Measured | None:
        lead_ps, starts_ps = site.rest_ps - window.start_ps, 0 * site.scaled.gpus
        if window.starts_ps is not None:
            starts_ps = window.starts_ps[site.scaled.real_gpus]
        changes = [replace(each, time_ps=max(0, each.time_ps + lead_ps)) for each in window.changes]
        before, step = from_the_outset(window.before), int(stream["step"])
        old, newer = ([c for c in before if c.detected == way] for way in (True, False))
        # The second is for faults that together leave no path, and so no warm-up.
        for script in (Script(changes, before, step), Script(newer + changes, old, step)):
            if found := next(self._calibrator.measure(site, script, [correction], starts_ps), None):
                return found[0]
        return None

    def _met_round(
        self, stream: Any, site: Site, window: _Window, correction: float
    ) -> tuple[Measured | None, _Window]:
        """A start that was only estimated is moved, if the sample had sent all before the
        transition that finds the stream still sending."""
        found, since_ps = self._round(stream, site, window, correction), stream["window_ps"]
        times_ps = [each.time_ps for each in window.changes if each.time_ps > since_ps]
        if not (found and times_ps) or window.starts_ps is not None or stream["state"] != MOVING:
            return found, window
        is_own = site.sample.stages[0].bundles == self._model.flows["bundle"][stream["flow"]]
        answered_ps = found.ends_ps[is_own if is_own.any() else ~is_own].max() - site.rest_ps
        sending_ps = max(0, answered_ps - self._calibrator.scenario.base_rtt_ps)
        if window.start_ps + sending_ps >= times_ps[0]:
            return found, window
        done = _STEADY_SHARE if stream["is_long"] else 1 - stream["left"]
        window = window._replace(start_ps=int(times_ps[0] - done * sending_ps))
        return self._round(stream, site, window, correction), window

    def _measure(
        self, stream: Any, op: int, bundle: int, window: _Window, capacity: CapacityModel
    ) -> _Replay:
        findings, model = self._findings, self._model
        changed = [each for each in window.faults if each.changes[-1].time_ps > stream["window_ps"]]
        changed = changed or window.faults
        scores = self._faults.scores(changed, self._built.pattern_of_op[op], capacity)
        site = self._sites.around(op, scores, has_faults=True, is_alone=True)
        baseline, is_whole, _ = findings.healthy[model.ops["shape"][op]]
        if not (is_whole and site.sample.is_whole):
            (baseline,) = self._baselines.of(site, site.sample.rounds)
        own = stream["correction"] / model.shapes["correction"][model.ops["shape"][op]]
        found, window = self._met_round(stream, site, window, own * baseline.typical)
        is_told = found and (found.packets.is_complete or found.failure)
        is_hit = found and any(
            found.exposures.get(f.occurrence, np.zeros(0)).any() for f in changed
        )
        if not (is_told and is_hit) and self._outages.is_cut(bundle):
            # The probes of a long outage can outrun the budget, and a sample can miss the cut.
            site = self._outages.pair(bundle, op)
            found, window = self._met_round(stream, site, window, 1.0)
        start_ps = window.start_ps - site.rest_ps
        last_ps = self._known_ps(stream, (each.time_ps for each in window.changes)) - start_ps
        rows, lost_ps = [], []
        for fault in window.faults:
            rows.append(row := findings.add(site.sample.stages[0], found, fault.occurrence, 1))
            losses = found.packets.losses if found else {}
            lost_ps.append(losses.get(fault.occurrence, (0, last_ps))[1] - last_ps)
            if found:
                alike = [each for each in window.faults if each.occurrence == fault.occurrence]
                hit = sum(each.any() for each in found.exposures.values())
                shares = np.array([1, 1 / max(hit, 1)]) * (alike[0] is fault)
                findings.add_round(row, site, 0, baseline, found, fault.occurrence, shares, last_ps)
                first = fault.changes[0]
                if first.time_ps > stream["window_ps"]:
                    bins = self._calibrator.fine_counts()
                    findings.show(
                        self._faults.kind_of([first]), bins, start_ps - found.packets.start_ps
                    )
                if first.effect == "down" and self._faults.shares_of([fault]).nics.any():
                    # A port loses what it has in flight, which is as much to few peers as to many.
                    model.responses["exposure"][row] *= site.sample.fan
        return _Replay(rows, lost_ps, found.packets.took_ps - last_ps if found else 0)
