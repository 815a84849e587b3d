"""The fit of NCCL's keys as a whole, and its error."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from twin.errors import ScenarioError
from twin.scenario import Fabric, Scenario
from twin.scenario.model import notation_of
from twin.scenario.workload.library import LibraryKeys
from twin.scenario.workload.tuning import RULES
from twin.study.calibrate.collectives.bench import Bench, Settings
from twin.study.calibrate.collectives.diagnosis import diagnose
from twin.study.calibrate.collectives.environment import Environment, could_be_logged
from twin.study.calibrate.collectives.latencies import (
    NIC_LATENCY,
    fit_latencies,
    latency_parameters,
)
from twin.study.calibrate.collectives.rates import RateFit, rate_parameters
from twin.study.calibrate.collectives.rules import RuleFit
from twin.study.calibrate.collectives.series import SLOW, Series, series_of
from twin.study.calibrate.evidence import HEALTHY, Evidence, Load
from twin.study.calibrate.hardware import other_gpu
from twin.study.calibrate.results import Curve, FittedKey, Outcome, Point, listed, size_text
from twin.telemetry.wording import format_seconds
from twin.units import TIME
from workloads.nccl.tuning import Rule

_FIELDS = LibraryKeys.model_fields | {NIC_LATENCY: Fabric.model_fields[NIC_LATENCY]}
_OWN_RULE, _KEPT = "as it was given", "the rules that came from no test"


def _key(name: str) -> str:
    return f"{'fabric' if name == NIC_LATENCY else 'workload'}.{_FIELDS[name].alias}"


def stale_keys(earlier: Scenario, has_logs: bool) -> dict[str, FittedKey]:
    """What takes earlier tests out of a calibrated scenario, and earlier logs of NCCL if there are
    new ones. Only tests give rules that name their op, ranks and nodes."""
    fitted = earlier.calibration.fitted if earlier.calibration else ()
    names = [name for name in _FIELDS if has_logs or name not in ("protocol", "pxn")]
    found = {key: FittedKey(None, "") for key in map(_key, names) if key in fitted}
    rules = [rule for rule in earlier.workload.tuning or () if not all(rule[:3])]
    rules = [rule for rule in rules if not (has_logs and could_be_logged(rule))]
    if rules and (key := _key("tuning")) in found:
        found[key] = FittedKey(RULES.write(rules), _KEPT, (_OWN_RULE,) * len(rules))
    return found


def _span(sizes: Sequence[int]) -> str:
    if not sizes:
        return "smaller sizes were not tested"
    return " to ".join(dict.fromkeys(size_text(size) for size in (sizes[0], sizes[-1])))


def _errors(bench: Bench, series: Series, settings: Settings) -> list[float]:
    return [
        bench.time_s(series.shape, n, settings) / series.times_s[n] - 1 for n in series.held_out
    ]


class CollectiveFit:
    def __init__(self, load: Load, evidence: Evidence, tick: Callable[[int], None]) -> None:
        scenario, self._load, self._tick = load(HEALTHY), load, tick
        if scenario.workload.library != "nccl":
            raise ScenarioError("NCCL's measurements need `workload.library: nccl` in the scenario")
        self.outcome, self._bench = Outcome(), Bench(scenario, tick)
        self._before, self._given = self._bench, self._bench.settings
        self._sweeps, self._rivals = evidence.sweeps, dict[str, Sequence[str]]()
        self._environment = Environment(evidence.nccl_logs, self._bench, self.outcome)
        self._stated = {**self._given, **self._environment.with_rules()}
        self.series: list[Series] = []
        if evidence.sweeps:
            self.series = series_of(evidence.sweeps, scenario, self._bench, self.outcome)
        self._healthy: list[Series] = []

    def fit(self) -> None:
        environment = self._environment
        self._bench.settings = self._stated
        for name, value in environment.settings.items():
            self._put(name, value, environment.evidence[name])
        self._check_hardware()
        rates, settings = self._fit_to_healthy()
        bench, nic_ps = self._bench, self._bench.fabric.nic_latency_ps
        fitted = {NIC_LATENCY: nic_ps} if bench is not self._before else {}
        for name, value in (fitted | dict(settings)).items():
            if name != "tuning":
                self._put(name, value, self._evidence(name, value, rates))
        with_rate = [each for each in self._healthy if rates.large[each]]
        rules: dict[Rule, str] = {}
        for series in self.series:
            if series not in self._healthy:
                size = rates.large[series][-1]
                self.outcome.findings.append(diagnose(bench, series, size, with_rate, settings))
                continue
            for rule, sizes in RuleFit(bench, series, settings, series in with_rate).rules():
                rules[rule] = f"{listed(series.sources, 1)}: {_span(sizes)}"
        if rules or environment.rules:
            own = bench.settings["tuning"] or ()
            rules |= {rule: environment.rules.get(rule, _OWN_RULE) for rule in own}
            why = "NCCL's choices, and the time that its calls took beyond the twin's"
            self._put("tuning", tuple(rules), why, tuple(rules.values()))
        if small := [str(each.shape) for each in self._healthy if each not in with_rate]:
            self.outcome.notes.append(
                f"Latency rules even the largest sizes of {listed(small)}, so they show neither a "
                "rate nor whether the cluster is healthy. Run nccl-tests up to 8G or so."
            )

    def _with_nic_latency(self, time_ps: int) -> Bench:
        bench = Bench(self._load(HEALTHY | {_key(NIC_LATENCY): TIME.write(time_ps)}), self._tick)
        bench.settings = self._before.settings
        return bench

    def _fit_to_healthy(self) -> tuple[RateFit, Settings]:
        """While no one cluster has the rates of them all, the slowest series is set aside."""
        first, benches = RateFit(self._before, self.series), cache(self._with_nic_latency)
        self._healthy = list(filter(first.is_within_reach, self.series))
        while True:
            _, found, rivals = fit_latencies(self._healthy, self._before, benches)
            latencies, self._bench, rates = dict(found), self._before, first
            if nic_ps := latencies.pop(NIC_LATENCY, None):
                self._bench = self._with_nic_latency(nic_ps)
                rates = RateFit(self._bench, self.series)
                rates.large = first.large
            settings = rates.rates(self._healthy, latencies)
            self._rivals = {**rivals, **rates.rivals}
            judged = [each for each in self._healthy if rates.large[each]]
            excesses = {each: rates.rate_excess(each, settings) for each in judged}
            if all(abs(excess) < math.log(SLOW) for excess in excesses.values()):
                return rates, settings
            slowest = max(judged, key=excesses.__getitem__)
            is_slow = excesses[slowest] > math.log(SLOW) / 2
            self._healthy.remove(slowest if is_slow else min(judged, key=excesses.__getitem__))

    def _put(self, name: str, value: object, why: str, remarks: tuple[str, ...] = ()) -> None:
        notation = notation_of(_FIELDS[name])
        assert notation
        self.outcome.keys[_key(name)] = FittedKey(notation.write(value), why, remarks)

    def _evidence(self, name: str, value: object, rates: RateFit) -> str:
        latencies = latency_parameters(self._before)
        parameter = next(p for p in (*latencies, *rate_parameters(self._given)) if p.name == name)
        sizes = (
            {each: each.small for each in self.series} if parameter in latencies else rates.large
        )
        series = [each for each in self._healthy if sizes[each] and parameter.acts_on(each.shape)]
        # The series that this key changes most shows it best.
        first = max(series, key=lambda each: abs(rates.effect(each, sizes[each][-1], name, value)))
        size = sizes[first][-1]
        text = (
            f"{listed(first.sources, 1)}: {first.shape} took "
            f"{format_seconds(first.times_s[size])} at {size_text(size)}"
        )
        text += f"; {len(series) - 1} more series" * (len(series) > 1)
        if rivals := self._rivals.get(name):
            self.outcome.notes.append(
                f"{listed(map(_key, rivals))} would explain the tests as well as {_key(name)}, and "
                "was left as it is. Tests both within one node and across nodes tell them apart."
            )
        return text

    def _check_hardware(self) -> None:
        fabric, gpu = self._bench.fabric, self._bench.gpu
        for sweep in self._sweeps:
            if (sweep.ranks_per_host or 0) > fabric.gpus_per_host:
                self.outcome.notes.append(
                    f"{sweep.source} had {sweep.ranks_per_host} GPUs in a host, and the scenario "
                    f"has {fabric.gpus_per_host}. Set `fabric.system` or `fabric.gpus_per_host`."
                )
                return
            if note := other_gpu(sweep.source, sweep.gpu, gpu):
                self.outcome.notes.append(note)
                return

    def curves(self, written: Scenario) -> list[Curve]:
        """Simulates every size on the scenario that was written."""
        if written.fabric != self._bench.fabric:  # Otherwise, calls that were run stay known.
            self._bench = Bench(written, self._tick)
        bench, curves = self._bench, []
        bench.settings = bench.settings_of(written)
        for series in self.series:
            is_healthy, points = series in self._healthy, []
            for size, measured_s in series.times_s.items():
                role = "held out" if size in series.held_out else "fitted"
                role = role if is_healthy or role == "held out" else "left out"
                points.append(Point(size, measured_s, bench.time_s(series.shape, size, {}), role))
            errors = [point.error for point in points if point.role == "held out"]
            before = _errors(self._before, series, self._given)
            title = str(series.shape)
            curves.append(Curve(title, "size", series.sources, points, errors, before, is_healthy))
        if bench.used_hybrid:
            self.outcome.notes.append("Calls too large to run as packets ran at hybrid fidelity.")
        return curves

    def errors_without_rules(self) -> list[float]:
        """What carries over to groups of other sizes: the error with no fitted rule."""
        stated = self._stated["tuning"]
        if self._bench.settings["tuning"] == stated:
            return []
        return [
            error
            for each in self._healthy
            for error in _errors(self._bench, each, {"tuning": stated})
        ]
