"""`python -m benchmarks.decisions [CASE...]` compares costs, by default in cases 0 to 49.

`python -m benchmarks.decisions speed` gives the CPU time of triages on 16,384 GPUs.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import yaml

from benchmarks.decisions.cases import Case, Entry, case
from benchmarks.decisions.whole_period import WholePeriod
from twin.scenario import load
from twin.study.batch.runner import Hosting
from twin.study.triage import triage
from twin.study.triage.answer import Option
from twin.study.whatif import whatif

SEEDS = 3
TOLERANCE = 0.1
SLIGHT = 0.005
"""Below this share of the period, a cost's error is given as a share of the period too."""
Shares = dict[str, tuple[float, float]]
"""By choice, the share of the period that is lost: the estimate, and then the whole simulation."""
_LARGE = {
    "fidelity": "hybrid",
    "fabric": {"system": "hgx-h100", "gpus": 16_384, "planes": 4},
    "workload": {"model": "llama3-405b", "duration": "8h"}
    | {"checkpoint_every": "30min", "restart_takes": "10min"},
}
_INCIDENTS: list[Entry] = [
    {"kind": "slow", "target": "gpu7", "factor": 0.8},
    {"kind": "down", "target": "host7"},
    {"kind": "down", "target": "nic7/p0"},
    {"kind": "loss", "target": "nic7/p0", "rate": 0.01},
    {"kind": "flap", "target": "nic7/p0", "for": "5s", "every": "10min", "times": 40},
]


def _whole_cost(whole: WholePeriod, option: Option, host: str) -> float:
    if option.action == "evict":
        return whole.evict(host, "checkpoint" in option.how, "drain it" in option.how)
    return whole.keep() if option.action == "keep" else whole.drain("shut" in option.how)


def _compared(each: Case, folder: Path) -> Shares:
    (path := folder / "case.yaml").write_text(yaml.safe_dump(each.scenario))
    scenario = load(path, {"faults": each.faults})
    hosting, period = Hosting(folder / "study", local=True), f"{each.period_us}us"
    hours, period_s = scenario.fabric.gpus * each.period_us / 3600e6, each.period_us / 1e6
    wholes = [WholePeriod(each, path, scenario.seed + seed) for seed in range(SEEDS)]
    if each.actions:
        drain, reboot = ([each.target] * (kind in each.actions) for kind in ("drain", "reboot"))
        lost = whatif(
            scenario, reboot, period, "1000x", SEEDS, hosting, drain
        ).verdict.lost_gpu_hours
        if lost is None:
            return {}
        whole_s = fmean(whole.outage() for whole in wholes)
        return {"outage": (lost.mean / hours, max(0.0, whole_s) / period_s)}
    options = triage(scenario, each.target, period, seeds=SEEDS, hosting=hosting).options
    shares: Shares = {}
    if is_fatal := "standstill" in options["keep"].causes:
        # The job ran well until now. Keeping is not compared, as the twin's job would take a spare.
        wholes = [WholePeriod(each._replace(faults=[]), path, whole.seed) for whole in wholes]
    host = each.target if each.target.startswith("host") else "host3"
    for action, option in options.items():
        if action == "keep" and is_fatal:
            continue
        lost_s = [_whole_cost(whole, option, host) for whole in wholes]
        shares[action] = option.lost_gpu_hours.mean / hours, max(0.0, fmean(lost_s)) / period_s
    return shares


def _chooses_well(shares: Shares) -> bool:
    chosen, least = min(shares.values(), key=lambda s: s[0])[1], min(s[1] for s in shares.values())
    return least >= (1 - TOLERANCE) * chosen


def accuracy(numbers: list[int]) -> None:
    errors, slight, cases_within, chosen_well = [], [], 0, 0
    for number in numbers:
        with tempfile.TemporaryDirectory() as folder:
            began_s, shares = time.process_time(), _compared(case(number), Path(folder))
        own = [abs(mine / whole - 1) for mine, whole in shares.values() if whole >= SLIGHT]
        slight += [abs(mine - whole) for mine, whole in shares.values() if whole < SLIGHT]
        errors += own
        cases_within += (is_within := max(own, default=0) <= TOLERANCE)
        chosen_well += (is_chosen_well := not shares or _chooses_well(shares))
        costs = ", ".join(f"{k} {mine:.2%} for {whole:.2%}" for k, (mine, whole) in shares.items())
        marks = " MISS" * (not is_within) + " WRONG CHOICE" * (not is_chosen_well)
        cpu_s = time.process_time() - began_s
        print(f"{number:2} {case(number).name}: {costs} ({cpu_s:.0f} s){marks}", flush=True)
    within = sum(error <= TOLERANCE for error in errors)
    print(f"Within 10%: {within} of {len(errors)} costs, in {cases_within} of {len(numbers)} cases")
    print(f"Median error {median(errors or [0]):.1%}, worst {max(errors, default=0):.1%}")
    print(f"{len(slight)} slight costs, off by {max(slight, default=0):.2%} of the period at most")
    print(f"The best choice, or one within 10% of it: {chosen_well} of {len(numbers)}")


def speed() -> None:
    for fault in _INCIDENTS:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "large.yaml")).write_text(yaml.safe_dump(_LARGE))
            began_s, hosting = time.process_time(), Hosting(Path(folder, "study"), local=True)
            answer = triage(load(path, {"faults": [fault]}), str(fault["target"]), hosting=hosting)
        print(
            f"{time.process_time() - began_s:5.1f} s  {fault['kind']}: {answer.headline()}",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:] == ["speed"]:
        speed()
    else:
        accuracy([*map(int, sys.argv[1:])] or [*range(50)])
