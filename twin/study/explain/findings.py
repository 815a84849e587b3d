"""The explanation as plain JSON values: the verdict, the repair list and each slow step."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from twin.scenario import Scenario
from twin.study.explain.cases import SIGMAS, SLOW, Case, Losses
from twin.study.explain.moments import shown
from twin.study.explain.strikes import Culprit
from twin.telemetry.goodput import job_gpus
from twin.telemetry.seconds import PS_PER_S, seconds
from twin.telemetry.wording import counted

Findings = dict[str, Any]


def gpu_hours(scenario: Scenario, time_ps: float) -> float:
    return float(job_gpus(scenario) * time_ps / (3600 * PS_PER_S))


def format_hours(hours: float) -> str:
    if abs(hours) < 0.01:
        return f"{hours * 3600:.3g} GPU-seconds"
    return f"{hours:,.0f} GPU-hours" if hours >= 100 else f"{hours:.3g} GPU-hours"


class Accounts:
    def __init__(self, scenario: Scenario, losses: Losses, cases: Sequence[Case]) -> None:
        self._scenario, self._losses, self._cases = scenario, losses, cases
        self._lost_ps: dict[Culprit, float] = defaultdict(float)
        self._failures: Counter[Culprit | None] = Counter()
        self._slow_steps: Counter[Culprit | None] = Counter()
        self._guilty: set[Culprit] = set()
        """Those whose own share made a step slow, or killed the job."""
        for case in cases:
            self._book(case)

    def _book(self, case: Case) -> None:
        losses = self._losses
        slow = case.rows[losses.is_slow[case.rows]]
        self._slow_steps[case.culprit] += losses.weights[slow].sum()
        self._failures[case.culprit] += case.failure is not None
        limits_ps = np.maximum(SLOW * losses.healthy.durations_ps[slow], SIGMAS * losses.noise_ps)
        worst = (losses.healthy.excess_ps[slow] / np.maximum(limits_ps, 1)).max(initial=0)
        for culprit, share in case.shares.items():
            self._lost_ps[culprit] += share * case.lost_ps
            if case.failure or share * worst > 1 or (worst and culprit is case.culprit):
                self._guilty.add(culprit)

    def findings(self, suspects: Sequence[Culprit]) -> Findings:
        """`suspects` are all that were struck in the time in question."""
        losses, total_ps = self._losses, sum(case.lost_ps for case in self._cases)
        network_ps = sum(lost for each, lost in self._lost_ps.items() if each.is_network)
        hosts_ps = sum(lost for each, lost in self._lost_ps.items() if not each.is_network)
        open_ps = sum(max(0, round(1 - sum(c.shares.values()), 9)) * c.lost_ps for c in self._cases)
        lost_ps = {"total": total_ps, "network": network_ps, "gpus": hosts_ps}
        found = {
            "network_innocent": self._is_network_innocent(),
            "lost_gpu_hours": {
                name: gpu_hours(self._scenario, time_ps)
                for name, time_ps in (lost_ps | {"unexplained": open_ps}).items()
            },
            "steps": {
                "count": int(np.ceil(losses.weights.sum().round(6))),
                "slow": int(np.ceil(losses.weights[losses.is_slow].sum().round(6))),
                "noise_s": losses.noise_ps / PS_PER_S,
            },
            "repairs": sorted(map(self._repair, self._lost_ps), key=lambda r: -r["lost_gpu_hours"]),
            "harmless": [each.target for each in suspects if each not in self._lost_ps],
            "failures": [self._failure(case) for case in self._cases if case.failure],
            "slow_steps": sorted(self._slow(), key=lambda row: row["step"]),
        }
        return {"verdict": _verdict(found)} | found

    def _is_network_innocent(self) -> bool | None:
        """None if a slow step or a failure is unexplained, and the network may have caused it."""
        if any(culprit.is_network for culprit in self._guilty):
            return False
        for case in self._cases:
            is_suspect = any(each.is_network for each in case.suspects)
            is_grave = case.failure or (is_suspect and self._losses.is_slow[case.rows].any())
            if is_grave and not case.shares:
                return None
        return True

    def _repair(self, culprit: Culprit) -> Findings:
        return {
            "target": culprit.target,
            "elements": list(culprit.elements),
            "kinds": list(dict.fromkeys(culprit.faults.values())),
            "faults": list(culprit.faults),
            "is_network": culprit.is_network,
            "strikes": culprit.strikes,
            "first_strike": shown(culprit.since_ps, self._scenario.start),
            "lost_gpu_hours": gpu_hours(self._scenario, self._lost_ps[culprit]),
            "slow_steps": int(np.ceil(round(self._slow_steps[culprit], 6))),
            "failures": self._failures[culprit],
        }

    def _blame(self, case: Case) -> Findings:
        culprit = case.culprit
        is_link = culprit is not None and culprit.is_network
        return {
            "link": ", ".join(culprit.elements) if culprit and is_link else None,
            "fault": culprit and culprit.target,
            "shares": {each.target: share for each, share in case.shares.items()},
            "basis": case.basis,
        }

    def _failure(self, case: Case) -> Findings:
        assert case.failure
        return {
            "time_s": seconds(case.failure.time_ps),
            "time": shown(case.failure.time_ps, self._scenario.start),
            "event": case.failure.event,
            "step": case.scene.step,
            "lost_gpu_hours": gpu_hours(self._scenario, case.lost_ps),
        } | self._blame(case)

    def _slow(self) -> Iterator[Findings]:
        losses, steps, healthy = self._losses, self._losses.steps, self._losses.healthy
        for case in self._cases:
            blame = self._blame(case)
            own = case.culprit.gpus(self._scenario.fabric) if case.culprit else []
            for row in case.rows[losses.is_slow[case.rows]].tolist():
                computed_ps = steps.computes_ps[row] - healthy.computes_ps[row]
                op = case.op or ("compute" if 2 * computed_ps > healthy.excess_ps[row] else None)
                rank = int((steps.slowest_ranks if op == "compute" else steps.last_ranks)[row])
                yield {
                    "step": int(steps.numbers[row]),
                    "start_s": seconds(int(steps.starts_ps[row])),
                    "time": shown(int(steps.starts_ps[row]), self._scenario.start),
                    "duration_s": seconds(int(steps.durations_ps[row])),
                    "healthy_s": seconds(int(healthy.durations_ps[row])),
                    "weight": float(losses.weights[row]),
                    "collective": op,
                    "rank": own[0][0] if own and not any(rank in each for each in own) else rank,
                } | blame


def _verdict(found: Findings) -> str:
    lost, repairs, steps = found["lost_gpu_hours"], found["repairs"], found["steps"]
    if not steps["slow"] and not found["failures"]:
        cost = f", though faults cost {format_hours(lost['total'])} in all" * bool(repairs)
        return f"The network was innocent: no step was slow{cost}."
    share = lost["network"] / lost["total"] if lost["total"] else 0
    if found["network_innocent"] is False:
        worst = next(each for each in repairs if each["is_network"])
        sentence = (
            f"The network cost {format_hours(lost['network'])}, {share:.0%} of the loss. "
            f"Its worst fault was {_named(worst)}."
        )
        if share >= 0.5 or repairs[0]["is_network"]:
            return sentence
        return f"The main cause was not the network, but {_named(repairs[0])}. {sentence}"
    hosts = [each for each in repairs if not each["is_network"]]
    cause = ""
    if hosts:
        more = f" and {counted(len(hosts) - 1, 'other GPU or node', 'other GPUs or nodes')}"
        cause = f" {format_hours(lost['gpus'])} were lost to {_named(hosts[0])}"
        cause += more * (len(hosts) > 1) + "."
    if found["network_innocent"]:
        return f"The network was innocent.{cause or ' No fault explains the loss.'}"
    rest = format_hours(lost["unexplained"])
    return f"The network is not cleared: {rest} could not be traced to one of the faults.{cause}"


def _named(repair: Findings) -> str:
    return f"{repair['target']} ({', '.join(repair['kinds'])})"
