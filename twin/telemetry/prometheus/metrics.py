"""A run's Prometheus metrics, for a live scrape and for a backfill alike."""

import threading

from numpy.typing import ArrayLike
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from twin.engine.results import PortStats, Update
from twin.scenario import Scenario
from twin.telemetry.prometheus.series.fabric import FabricSeries
from twin.telemetry.prometheus.series.family import Family, label_value
from twin.telemetry.prometheus.series.faults import FaultSeries
from twin.telemetry.prometheus.series.job import JobSeries
from twin.telemetry.stats import RunStats


class Metrics(Collector):
    """Only `publish` reads the run's statistics, so a scrape never sees half an update.

    It does little else: the series are made when they are asked for.
    """

    def __init__(self, run_name: str, scenario: Scenario, stats: RunStats) -> None:
        """The stats may already hold the earlier part of a resumed run."""
        self._run = label_value(run_name)
        self._lock = threading.Lock()
        self._fabric = FabricSeries(
            scenario.fabric.topology, scenario.own_names, stats, scenario.fidelity == "hybrid"
        )
        self._faults = FaultSeries(stats)
        self._job = JobSeries(scenario, stats)

    def reserve(self, durations_ps: ArrayLike) -> None:
        """Gives the histogram just the buckets of these steps, from the start."""
        self._job.histogram.reserve(durations_ps)

    def publish(self, update: Update, port_stats: PortStats | None) -> None:
        """Takes an update that `RunStats.add` has already taken."""
        with self._lock:
            self._job.add(update.steps, update.step_weights())
            self._fabric.add(port_stats)
            self._faults.add(update.events, update.fault_losses)

    def families(self) -> list[Family]:
        """The metrics that have values, without the `run` label."""
        with self._lock:
            subjects = self._job, self._fabric, self._faults
            return [each for subject in subjects for each in subject.families() if each.points]

    def collect(self) -> list[Metric]:
        metrics = []
        for family in self.families():
            metrics.append(Metric(family.name, family.help, family.kind))
            for name, labels, value in family.points:
                metrics[-1].add_sample(name, dict(labels, run=self._run), value)
        return metrics
