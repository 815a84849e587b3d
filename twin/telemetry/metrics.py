"""A run's Prometheus metrics. Users' dashboards and alerts depend on every name in this file."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from twin.engine.results import Update
from twin.telemetry.buckets import FineHistogram
from twin.telemetry.seconds import seconds
from twin.telemetry.tally import Tally

GOODPUT_UPDATES = 8
"""Goodput is averaged over this many updates, since a single one may hold only compute."""

PACKET_HELP = {
    "data": "Data packets sent for the first time.",
    "retransmitted": "Data packets sent again.",
    "trimmed": "Data packets that a full queue cut down to their headers.",
    "lost": "Data packets that vanished in the fabric, not counting trims.",
    "control": "Control packets sent.",
}


class Metrics(Collector):
    """The run's thread publishes a whole new snapshot, so a scrape never sees half an update."""

    def __init__(self, run: str, fault_kinds: Iterable[str], tally: Tally) -> None:
        self._run = run
        self._no_faults = dict.fromkeys(fault_kinds, 0)
        self._tally = tally
        self._histogram = FineHistogram()
        self._deliveries: deque[tuple[int, tuple[int, ...]]] = deque(maxlen=GOODPUT_UPDATES + 1)
        self._snapshot = self._families()

    def publish(self, update: Update) -> None:
        """Call this once the tally has taken the update."""
        self._histogram.extend([step.end_ps - step.start_ps for step in update.steps])
        plane_bytes = update.totals.plane_bytes
        if not self._deliveries:
            self._deliveries.append((0, (0,) * len(plane_bytes)))
        self._deliveries.append((update.now_ps, plane_bytes))
        self._snapshot = self._families()

    def collect(self) -> list[Metric]:
        return self._snapshot

    def _families(self) -> list[Metric]:
        return [*self._training(), *self._planes(), *self._transport(), *self._faults()]

    def _training(self) -> Iterator[Metric]:
        yield self._single(
            CounterMetricFamily,
            "twin_simulated_seconds_total",
            "Simulated time since the run began.",
            seconds(self._tally.now_ps),
        )
        yield self._single(
            CounterMetricFamily, "twin_steps_total", "Steps finished.", self._tally.steps.count
        )
        tail = self._tally.steps.tail
        if tail is None:
            return
        yield self._step_histogram()
        for name, time_ps in zip(("p50", "p99", "max"), tail, strict=True):
            help_text = f"Exact {name} of the simulated step time, over the whole run so far."
            yield self._single(
                GaugeMetricFamily, f"twin_step_{name}_seconds", help_text, seconds(time_ps)
            )
        collectives = SummaryMetricFamily(
            "twin_collective_duration_seconds",
            "Simulated time from the last rank's start of a collective to the last rank's end.",
            labels=["run", "op"],
        )
        for op, times in self._tally.collectives.items():
            collectives.add_metric([self._run, op], times.count, seconds(times.total_ps))
        yield collectives

    def _step_histogram(self) -> Metric:
        steps = self._tally.steps
        buckets = [(repr(seconds(bound)), count) for bound, count in self._histogram.cumulative()]
        family = HistogramMetricFamily(
            "twin_step_duration_seconds", "Simulated time of a training step.", labels=["run"]
        )
        family.add_metric([self._run], [*buckets, ("+Inf", steps.count)], seconds(steps.total_ps))
        return family

    def _planes(self) -> Iterator[Metric]:
        if not self._deliveries:
            return
        (then_ps, before), (now_ps, after) = self._deliveries[0], self._deliveries[-1]
        yield self._by_label(
            CounterMetricFamily,
            "twin_delivered_bytes_total",
            "Payload delivered through a plane, each byte counted once.",
            "plane",
            {f"p{plane}": size for plane, size in enumerate(after)},
        )
        if now_ps > then_ps:
            span_s = seconds(now_ps - then_ps)
            yield self._by_label(
                GaugeMetricFamily,
                "twin_goodput_bytes_per_second",
                "Payload lately delivered through a plane, per simulated second.",
                "plane",
                {f"p{plane}": (size - before[plane]) / span_s for plane, size in enumerate(after)},
            )

    def _transport(self) -> Iterator[Metric]:
        packets = self._tally.packets
        for kind, help_text in PACKET_HELP.items():
            name = f"twin_{kind}_packets_total"
            yield self._single(CounterMetricFamily, name, help_text, packets[kind])
        yield self._by_label(
            GaugeMetricFamily,
            "twin_evs",
            "Entropy values in each state, over all QPs.",
            "state",
            self._tally.totals.evs,
        )

    def _faults(self) -> Iterator[Metric]:
        yield self._by_label(
            GaugeMetricFamily,
            "twin_active_faults",
            "Faults in force now.",
            "kind",
            self._no_faults | self._tally.active_faults,
        )
        yield self._by_label(
            CounterMetricFamily,
            "twin_faults_total",
            "Faults that have struck, including those too short for a scrape to see.",
            "kind",
            self._no_faults | self._tally.faults_struck,
        )

    def _single(
        self,
        kind: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        help_text: str,
        value: float,
    ) -> Metric:
        family = kind(name, help_text, labels=["run"])
        family.add_metric([self._run], value)
        return family

    def _by_label(
        self,
        kind: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        help_text: str,
        label: str,
        values: Mapping[str, float],
    ) -> Metric:
        family = kind(name, help_text, labels=["run", label])
        for key, value in values.items():
            family.add_metric([self._run, key], value)
        return family
