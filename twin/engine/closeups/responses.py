"""Measures an op on a healthy fabric, and under faults that were there before it began."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from twin.engine.closeups.baselines import Baseline, Baselines, is_steady
from twin.engine.closeups.calibrator import Calibrator, Measured
from twin.engine.closeups.experiment import Script, from_the_outset
from twin.engine.closeups.fault_tracker import FaultTracker, Sparse
from twin.engine.closeups.findings import Findings
from twin.engine.closeups.samples import FULL_ROUNDS, crowding
from twin.engine.closeups.sites import Site, Sites
from twin.engine.flow.build import BuiltModel
from twin.engine.flow.capacity.model import CapacityModel, kills
from twin.faults.timeline import OccurrenceId
from twin.jit import NEVER, NONE
from workloads import Program


class _Request(NamedTuple):
    """All that it takes to run a close-up again."""

    op: int
    scores: Sparse
    script: Script
    occurrence: OccurrenceId
    rows: list[int]
    """The response of each stage."""


class Responses:
    def __init__(
        self,
        built: BuiltModel,
        program: Program,
        calibrator: Calibrator,
        findings: Findings,
        faults: FaultTracker,
    ) -> None:
        self._built, self._model, self._nodes = built, built.model, program.nodes
        self._calibrator, self._findings, self._faults = calibrator, findings, faults
        self.sites = Sites(calibrator.scenario, program, built)
        self.baselines = Baselines(built.model, calibrator)
        self._requests: dict[int, _Request] = {}

    def supply_baseline(self, op: int) -> None:
        """It runs no more rounds than the job can use."""
        ops, calibrator = self._model.ops, self._calibrator
        scores = crowding(self._nodes[op], self._built.pattern_of_op[op].ranks)
        site = self.sites.around(op, scores, has_faults=False)
        alike = self.sites.stage_of[
            np.flatnonzero((ops["shape"] == ops["shape"][op]) & (ops["packets"] > 0))
        ]
        uses = (calibrator.scenario.workload.steps or NEVER) * len(np.unique(alike))
        baselines = self.baselines.of(site, min(site.sample.rounds, max(2, uses)))
        for stage, baseline in zip(site.sample.stages, baselines, strict=True):
            self._findings.add_baseline(site.sample, stage, baseline)

    def supply(self, op: int, impact: int, capacity: CapacityModel) -> None:
        """Measure the first round of the op's response, or more rounds."""
        model, tracked = self._model, self._faults.faults
        fault = tracked[model.impacts["fault"][impact]]
        rows = model.response_of[fault.situation * len(model.shapes) :]
        if (row := int(rows[model.ops["shape"][op]])) != NONE:
            self._extend(self._requests[row], row)
            return
        own = [replace(each, time_ps=0) for each in fault.in_force()]
        others = [each for number in fault.background for each in tracked[number].in_force()]
        script = Script(own, from_the_outset(others), first_step=int(not own[0].detected))
        scores = self._faults.scores([fault], self._built.pattern_of_op[op], capacity)
        request = _Request(op, Sparse.of(scores.ravel()), script, fault.occurrence, [])
        site, baselines, rounds = self._start(request)
        found = next(rounds, None)
        for place, stage in enumerate(site.sample.stages):
            first = found[place] if found else None
            row = self._findings.add(stage, first, fault.occurrence, site.sample.rounds)
            request.rows.append(row)
            self._requests[row], shapes = request, model.ops["shape"][stage.ops]
            if op in stage.ops or model.responses["columns"][row]:
                rows[shapes[rows[shapes] == NONE]] = row
        if found:
            self._enter(request, site, baselines, found)
            more = self._entered(request, site, baselines, rounds)
            self._calibrator.running = request.rows[0], more
            later_ps = fault.changes[0].time_ps - found[0].packets.start_ps
            kind = self._faults.kind_of(fault.changes[:1])
            self._findings.show(kind, self._calibrator.fine_counts(), later_ps)
        if not model.responses["spent_packets"][rows[model.ops["shape"][op]]]:
            self._faults.void.add(fault.situation)

    def _start(self, request: _Request) -> tuple[Site, list[Baseline], Iterator[list[Measured]]]:
        """The sample's own healthy rounds tell what is not the fault's doing."""
        calibrator, ranks = self._calibrator, self._built.pattern_of_op[request.op].ranks
        site = self.sites.around(request.op, request.scores.dense().reshape(ranks.shape), True)
        baselines = self.baselines.of(site, site.sample.first_rounds)
        corrections = [each.typical for each in baselines]
        batches = site.batches(site.sample.rounds, is_first_apart=request.script.first_step > 0)
        script = request.script._replace(batches=batches)
        return site, baselines, calibrator.measure(site, script, corrections)

    def _extend(self, request: _Request, row: int) -> None:
        """Rounds come out the same however many are run at a time. A close-up that has to start
        again runs several times as far, so that it seldom must."""
        response, running = self._model.responses[:][row], self._calibrator.running
        known, wanted = int(response["rounds"]), 1
        if running and running[0] == request.rows[0]:
            more = running[1]
        else:
            site, baselines, rounds = self._start(request)
            more = self._entered(request, site, baselines, islice(rounds, known, None))
            wanted = (FULL_ROUNDS - 1) * known
        for _ in range(wanted):
            if response["rounds"] < response["most_rounds"]:
                next(more)
        self._calibrator.running = request.rows[0], more

    def _entered(
        self,
        request: _Request,
        site: Site,
        baselines: list[Baseline],
        rounds: Iterator[list[Measured]],
    ) -> Iterator[None]:
        """Each turn runs one more round and enters it."""
        for found in rounds:
            self._enter(request, site, baselines, found)
            yield

    def _enter(
        self, request: _Request, site: Site, baselines: list[Baseline], found: list[Measured]
    ) -> None:
        """Stages share a round's counts as they do its exposed packets."""
        model, fault, rows = self._model, request.occurrence, request.rows
        ops = model.ops[:][[stage.ops[0] for stage in site.sample.stages]]
        exposed = model.responses["exposure"][rows] * ops["packets"]
        for stage in np.flatnonzero(exposed).tolist():
            shares = np.full(2, exposed[stage] / exposed.sum())
            self._findings.add_round(
                rows[stage], site, stage, baselines[stage], found[stage], fault, shares
            )
        if any(np.isinf(each.flow_ends_ps).any() for each in found):
            # A sample that is cut off says nothing of an op that is not.
            model.responses["spent_packets"][rows] = model.responses["most_rounds"][rows] = 0
            return
        own = model.responses[:][[row for row, each in zip(rows, exposed, strict=True) if each]]
        if not len(own):
            return
        count, changes = int(own["rounds"][0]), request.script.changes
        lost = model.rounds["lost"][own["first_round"][0] :][count // 2 : count].any()
        is_over = not found[0].packets.is_complete or count == own["most_rounds"][0]
        is_lossy = any(each.effect == "loss" for each in (*changes, *request.script.before))
        if count == site.sample.first_rounds and not (lost or is_lossy):
            stalls_ps = [
                model.cells["stall_ps"][first:][: count * columns].reshape(count, -1)
                for first, columns in own[["first_cell", "columns"]].tolist()
            ]
            is_over |= is_steady(np.hstack(stalls_ps), sum(each.op_ps for each in baselines))
        if is_over:
            model.responses["most_rounds"][rows] = count
            transport = self._calibrator.scenario.transport
            if lost and transport.retires_evs and any(map(kills, changes)) and not found[0].failure:
                # Dead paths stop costing once each connection has tried them all.
                paths = transport.paths_per_qp * transport.qps_per_peer * ops["channels"].clip(1)
                spent = np.maximum(paths, count * model.responses["round_packets"][rows])
                model.responses["spent_packets"][rows] = spent * (exposed > 0)
