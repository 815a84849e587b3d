"""The explanation as plain JSON values: the verdict, the repair list and each slow step."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from twin.engine.results import UNKNOWN_RANK
from twin.scenario import Scenario
from twin.study.explain.cases import Case, Losses
from twin.study.explain.suspects import Suspect
from twin.study.explain.times import format_run_time
from twin.study.explain.verdict import Findings, verdict
from twin.telemetry.goodput import gpu_hours
from twin.units import SECOND, seconds


def _whole(steps: float) -> int:
    return math.ceil(round(steps, 6))


class Explanation:
    def __init__(self, scenario: Scenario, losses: Losses, cases: Sequence[Case]) -> None:
        self._scenario, self._losses, self._cases = scenario, losses, cases
        self._own, self._wired = scenario.own_names, scenario.wired_names
        self._lost_ps: dict[Suspect, float] = defaultdict(float)
        self._failures: Counter[Suspect] = Counter()
        self._slow_steps: dict[Suspect, float] = defaultdict(float)
        for case in cases:
            slow = losses.weights[case.rows] @ losses.is_slow[case.rows]
            for suspect, share in case.shares.items():
                self._lost_ps[suspect] += share * case.lost_ps
                self._failures[suspect] += case.failure is not None
                self._slow_steps[suspect] += slow
        self._not_cleared = dict.fromkeys(each for case in cases for each in case.not_cleared)

    def findings(self, suspects: Sequence[Suspect]) -> Findings:
        """`suspects` are all the targets that had a fault in the time in question."""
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
                "count": _whole(losses.weights.sum()),
                "slow": _whole(losses.weights[losses.is_slow].sum()),
                "slow_over": losses.slow_over,
                **self._drag(),
                "noise_s": losses.deviation_ps / SECOND,
            },
            "repairs": sorted(map(self._repair, self._lost_ps), key=lambda r: -r["lost_gpu_hours"]),
            "not_cleared": [each.target for each in self._not_cleared if each not in self._lost_ps],
            "harmless": [each.target for each in suspects if self._is_harmless(each)],
            "failures": [self._failure(case) for case in self._cases if case.failure],
            "slow_steps": sorted(self._slow(), key=lambda row: row["step"]),
        }
        return {"verdict": verdict(found)} | found

    def _is_harmless(self, suspect: Suspect) -> bool:
        return suspect not in self._lost_ps and suspect not in self._not_cleared

    def _is_network_innocent(self) -> bool | None:
        """None means not cleared. Cases are losses beyond the noise, so any share counts."""
        if any(suspect.is_network for suspect in self._lost_ps):
            return False
        has_untraced_failure = any(case.failure and not case.shares for case in self._cases)
        if has_untraced_failure or any(suspect.is_network for suspect in self._not_cleared):
            return None
        return True

    def _drag(self) -> Findings:
        """The steps that are part of a loss without being slow, and how much longer they took."""
        losses = self._losses
        rows = np.concatenate([np.zeros(0, np.int64), *(case.rows for case in self._cases)])
        rows = rows[~losses.is_slow[rows]]
        if (lost_ps := losses.lost_ps(rows)) <= losses.limit_ps(rows):
            return {"dragged": 0, "drag": 0.0}
        healthy_ps = float(losses.healthy.durations_ps[rows] @ losses.weights[rows])
        return {"dragged": _whole(losses.weights[rows].sum()), "drag": lost_ps / healthy_ps}

    def _repair(self, suspect: Suspect) -> Findings:
        return {
            "target": suspect.target,
            "elements": list(map(self._wired.of, suspect.elements)),
            "kinds": list(dict.fromkeys(suspect.faults.values())),
            "faults": list(suspect.faults),
            "is_network": suspect.is_network,
            "strikes": suspect.occurrences,
            "first_strike": format_run_time(suspect.since_ps, self._scenario.start),
            "lost_gpu_hours": gpu_hours(self._scenario, self._lost_ps[suspect]),
            "slow_steps": _whole(self._slow_steps[suspect]),
            "failures": self._failures[suspect],
        }

    def _blame(self, case: Case) -> Findings:
        suspect = case.main_cause
        is_link = suspect is not None and suspect.is_network
        return {
            "link": ", ".join(map(self._wired.of, suspect.elements))
            if suspect and is_link
            else None,
            "fault": suspect and suspect.target,
            "shares": {each.target: share for each, share in case.shares.items()},
            "basis": case.basis,
        }

    def _failure(self, case: Case) -> Findings:
        assert case.failure
        return {
            "time_s": seconds(case.failure.time_ps),
            "time": format_run_time(case.failure.time_ps, self._scenario.start),
            "event": case.failure.event,
            "step": case.replayed.step,
            "lost_gpu_hours": gpu_hours(self._scenario, case.lost_ps),
        } | self._blame(case)

    def _slow(self) -> Iterator[Findings]:
        losses, steps, healthy = self._losses, self._losses.steps, self._losses.healthy
        for case in self._cases:
            blame = self._blame(case)
            own = case.main_cause.gpus(self._scenario.fabric) if case.main_cause else []
            for row in case.rows[losses.is_slow[case.rows]].tolist():
                computed_ps = steps.computes_ps[row] - healthy.computes_ps[row]
                op = case.op or ("compute" if 2 * computed_ps > healthy.excess_ps[row] else None)
                rank = int((steps.slowest_ranks if op == "compute" else steps.last_ranks)[row])
                if own and not any(rank in each for each in own):
                    rank = own[0][0]
                yield {
                    "step": int(steps.numbers[row]),
                    "start_s": seconds(int(steps.starts_ps[row])),
                    "time": format_run_time(int(steps.starts_ps[row]), self._scenario.start),
                    "duration_s": seconds(int(steps.durations_ps[row])),
                    "healthy_s": seconds(int(healthy.durations_ps[row])),
                    "weight": float(losses.weights[row]),
                    "collective": op,
                    "rank": None if rank == UNKNOWN_RANK else rank,
                    "host": None if rank == UNKNOWN_RANK else self._own.host_of(rank),
                } | blame
