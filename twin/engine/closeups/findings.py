"""Enters what close-ups have found in the flow model's tables, and keeps the rest."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engine.closeups.baselines import Baseline
from twin.engine.closeups.calibrator import Failure, Measured
from twin.engine.closeups.samples import Sample, Stage
from twin.engine.closeups.sites import Site
from twin.engine.flow.capacity.model import Values
from twin.engine.flow.state import Model
from twin.engine.observation import MOST_BINNED
from twin.engine.results import FineCounts
from twin.faults.timeline import OccurrenceId
from twin.jit import NONE, grown


class Healthy(NamedTuple):
    """A shape's baseline, and what its sample is like."""

    baseline: Baseline
    is_whole: bool
    rounds: int


class Findings:
    def __init__(self, model: Model) -> None:
        self._model, self._lengths = model, Counter[str]()
        self.healthy: dict[int, Healthy] = {}
        """By shape."""
        self.failures: list[Failure] = []
        self.is_cut_short = False
        """Whether a stall is only as long as its close-up could pay for."""
        self.shown: dict[Hashable, FineCounts] = {}
        """The packet engine's bins, for the first fault of each kind."""
        self._counts: dict[int, dict[str, float]] = {}
        """For each of the model's rounds, the packet engine's counts beyond a healthy one's."""

    def _grow(self, name: str, count: int) -> int:
        """Take more rows of a table of the model, and return where they begin."""
        self._lengths[name] += count
        setattr(self._model, name, grown(getattr(self._model, name), self._lengths[name]))
        return self._lengths[name] - count

    def _failure_row(self, failure: Failure | None) -> int:
        self.failures += [failure] if failure else []
        return len(self.failures) - 1 if failure else NONE

    def add_baseline(self, sample: Sample, stage: Stage, baseline: Baseline) -> None:
        model, first = self._model, self._grow("corrections", len(baseline.corrections))
        corrections = np.array([baseline.typical, *baseline.corrections])
        if baseline.per_packet.get("timeouts"):
            # An op waits for a timeout no longer than its shorter sample does.
            best = corrections.min()
            corrections = best + (corrections - best) * sample.part / sample.fan
        # No byte beats the wire, so what shortened messages gain on flows is latency, gained once.
        corrections += max(0, 1 - corrections[0]) * (1 - sample.part)
        model.corrections[first:][: len(baseline.corrections)] = corrections[1:]
        for number in {*model.ops["shape"][stage.ops].tolist()} - self.healthy.keys():
            self.healthy[number] = Healthy(baseline, sample.is_whole, sample.rounds)
            shape = model.shapes[:][number]
            shape["first_correction"], shape["corrections"] = first, len(baseline.corrections)
            shape["correction"], shape["is_whole"] = corrections[0], sample.is_whole
            shape["round_packets"], shape["streams"] = stage.round_packets, stage.streams
            shape["failure"] = self._failure_row(baseline.failure)

    def add(self, stage: Stage, found: Measured | None, fault: OccurrenceId, rounds: int) -> int:
        """A response with room for so many rounds, and a column for each bundle that was hit."""
        exposures = (found.exposures if found else {}).get(fault, np.zeros(len(stage.bundles)))
        return self._add(stage, exposures, rounds)

    def add_delays(self, stage: Stage, delays_ps: Values) -> int:
        """A response from each group's delay in each round. A bundle has that of its slowest."""
        _, firsts, which = np.unique(stage.bundles, return_index=True, return_inverse=True)
        row = self._add(
            stage, np.bincount(firsts, minlength=len(which)).astype(float), len(delays_ps)
        )
        response, most_ps = self._model.responses[:][row], np.zeros((len(firsts), len(delays_ps)))
        np.maximum.at(most_ps, which, delays_ps.T)
        cells = self._model.cells[response["first_cell"] :][: most_ps.size]
        cells["stall_ps"], response["rounds"] = most_ps.T.ravel(), len(delays_ps)
        return row

    def _add(self, stage: Stage, exposures: Values, rounds: int) -> int:
        bundles, which = np.unique(stage.bundles[exposures > 0], return_inverse=True)
        row = self._grow("responses", 1)
        response = self._model.responses[:][row]
        response["round_packets"], response["exposure"] = stage.round_packets, exposures.sum()
        response["spent_packets"] = math.inf if len(bundles) else 0
        response["most_rounds"], response["columns"] = rounds, len(bundles)
        response["first_round"] = self._grow("rounds", rounds)
        response["first_cell"] = self._grow("cells", rounds * len(bundles))
        response["first_column"] = first = self._grow("columns", len(bundles))
        columns = self._model.columns[first:][: len(bundles)]
        columns["bundle"], columns["exposure"] = (
            bundles,
            np.bincount(which, exposures[exposures > 0]),
        )
        return row

    def add_round(
        self,
        row: int,
        site: Site,
        stage: int,
        baseline: Baseline,
        found: Measured,
        fault: OccurrenceId,
        shares: Values,
        since_ps: float = -math.inf,
    ) -> None:
        """Enter what each bundle took beyond the flow model's time, or beyond `since_ps` if that is
        later. One that had ended by then has no stall at all, not even one of 0.

        `shares` are the response's, of the fault's losses and of the round's other counts.
        """
        model, response, packets = self._model, self._model.responses[:][row], found.packets
        if not response["columns"]:
            return
        bundles = site.sample.stages[stage].bundles
        is_hit = np.isin(bundles, bundles[found.exposures[fault] > 0])
        which = np.unique(bundles[is_hit], return_inverse=True)[1]
        ends_ps, flow_ps = np.full((2, response["columns"]), -math.inf)
        np.maximum.at(ends_ps, which, found.ends_ps[is_hit])
        np.maximum.at(flow_ps, which, np.nan_to_num(found.flow_ends_ps, posinf=0)[is_hit])
        is_open, flow_ps = np.isinf(ends_ps), np.maximum(flow_ps, since_ps)
        stalls_ps = np.where(is_open, (packets.took_ps - flow_ps).clip(0), ends_ps - flow_ps)
        lost, last_ps = packets.losses.get(fault, (0, 0))
        if not packets.losses:
            # With nothing to wait for, a stall is lost bandwidth, of which more peers need more.
            stalls_ps += stalls_ps.clip(-baseline.op_ps, baseline.op_ps) * (site.sample.fan - 1)
        self.is_cut_short |= not (packets.is_complete or found.failure)
        cells = model.cells[response["first_cell"] + response["rounds"] * len(ends_ps) :]
        cells["stall_ps"][: len(ends_ps)] = np.where(ends_ps > since_ps, stalls_ps, math.nan)
        cells["failure"][: len(ends_ps)] = np.where(is_open, self._failure_row(found.failure), NONE)

        number = int(response["first_round"] + response["rounds"])
        share = (last_ps - site.rest_ps) / max(1, packets.took_ps - site.rest_ps)
        model.rounds["lost"][number] = shares[0] * lost
        model.rounds["last_lost_share"][number] = np.clip(share, 0, 1)
        known = sum(each for each, _ in packets.losses.values())
        counts = packets.counts | {"lost": packets.counts.get("lost", 0) - known}
        self._counts[number] = {
            name: shares[1] * (count - counts.get("data", 0) * baseline.per_packet.get(name, 0))
            for name, count in counts.items()
        }
        response["rounds"] += 1

    def show(self, kind: Hashable, bins: list[FineCounts], later_ps: int) -> None:
        """Keep a close-up's bins, which stand for a time so much later in the run."""
        if bins and len(self.shown) < MOST_BINNED:
            start_ps = max(0, bins[0].start_ps + later_ps)
            self.shown.setdefault(kind, bins[0]._replace(start_ps=start_ps))

    def estimated_counts(self, packets_by_shape: NDArray[np.float64]) -> Counter[str]:
        """The close-ups' counts, each times how often the run has had the like."""
        taken = self._model.rounds["taken"]
        sums: dict[str, float] = {}
        for counts, times in (
            *((each.baseline.per_packet, packets_by_shape[n]) for n, each in self.healthy.items()),
            *(
                (self._counts[n], taken[n])
                for n in np.flatnonzero(taken).tolist()
                if n in self._counts
            ),
        ):
            for name, count in counts.items():
                sums[name] = sums.get(name, 0) + max(count, 0) * times
        return Counter({name: round(count) for name, count in sums.items()})
