"""Prints trials and their totals as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

import numpy as np

from benchmarks.accuracy.case import Entries
from benchmarks.accuracy.cases import stratum_of
from benchmarks.accuracy.errors import AgainstPacket
from benchmarks.accuracy.networks import FABRICS, TRANSPORTS
from benchmarks.accuracy.runs import CRASHED, Result
from benchmarks.accuracy.trial import Trial

_QUANTILES = {"half": 0.5, "nine tenths": 0.9}
_SLACK_S = 2

_Test = Callable[[Trial, str], bool]
"""It takes the name of one of the trial's runs."""


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _print_head(*names: str) -> None:
    print()
    _print_row(*names)
    print("|---" * len(names) + "|")


def _job(workload: Entries) -> str:
    if "model" in workload:
        parts = ["model", *(f"{key}{size}" for key, size in workload["parallel"].items())]
    else:
        parts = [op.get("algorithm", op["op"]) for op in workload["step"][1:]]
    return " ".join([*parts, *(["(ideal)"] if "library" in workload else [])])


def _fault(fault: Entries) -> str:
    words = [fault[key] for key in ("kind", "direction", "rate", "factor") if key in fault]
    when = f"for {fault['for']}" if "at" in fault else "from before"
    return f"{' '.join(words)} `{fault['target']}` {when}"


def _worst(result: Result) -> str:
    if result.status == "completed":
        return f"{max(result.steps_s) * 1e3:.4g}"
    return result.status


def _crash(result: Result) -> str:
    return f"**CRASHED** `{result.crash}`"


def _cell(pair: AgainstPacket) -> str:
    run = pair.other
    if pair.has_crashed:
        return _crash(run)
    errors = (pair.median_error, pair.worst_error)
    steps = ", ".join(f"{each:+.1%}" if each < 1 else f"x{1 + each:.1f}" for each in errors)
    steps = steps if pair.is_within_both else f"**{steps}**"
    lost = run.lost if pair.is_lost_within else f"**{run.lost}**"
    verdict = f", **{run.status}**" if pair.is_opposite else ""
    return f"{steps}, {lost}{verdict}, {run.cpu_s:.1f} s"


def print_trials_head(names: Sequence[str]) -> None:
    print("Packet has its median and worst step in ms, packets lost, verdict and CPU time. Other")
    print("runs have their errors in those steps, and a verdict if it differs. Misses are bold.")
    _print_head("Seed", "Network", "Job", "Faults", "packet", *names)


def _packet_cell(packet: Result) -> str:
    if packet.status == CRASHED:
        return _crash(packet)
    steps = f"{1e3 * np.median(packet.steps_s):.4g}, {1e3 * max(packet.steps_s):.4g}"
    return f"{steps}, {packet.lost}, {packet.status}, {packet.cpu_s:.1f} s"


def print_trial(trial: Trial) -> None:
    entries, stratum = trial.case.entries, stratum_of(trial.seed)
    _print_row(
        trial.seed,
        f"{stratum.transport}, {stratum.fabric} of {entries['fabric']['gpus']}",
        _job(entries["workload"]),
        "; ".join(map(_fault, entries["faults"])) or "none",
        _packet_cell(trial.packet),
        *map(_cell, trial.pairs.values()),
    )


def print_steps(trial: Trial) -> None:
    results = [trial.packet, *(pair.other for pair in trial.pairs.values())]
    _print_head(f"Step of seed {trial.seed}, in us", "packet", *trial.pairs)
    for step, times_s in enumerate(zip_longest(*(each.steps_s for each in results))):
        cells = ("" if each is None else f"{each * 1e6:.1f}" for each in times_s)
        _print_row(step, *(cell.rjust(10) for cell in cells))


def _groups(trials: Sequence[Trial]) -> Iterable[tuple[str, Sequence[Trial]]]:
    yield "All", trials
    for name in (*TRANSPORTS, *FABRICS):
        yield name, [each for each in trials if name in stratum_of(each.seed)]
    yield "Model jobs", [each for each in trials if stratum_of(each.seed).is_model]


def _is(quality: str) -> _Test:
    return lambda trial, name: getattr(trial.pairs[name], quality)


def _luck_apart(test: _Test) -> _Test:
    return lambda trial, name: test(trial, name) and not trial.is_explained(name)


def _is_slower(trial: Trial, name: str) -> bool:
    return trial.pairs[name].other.cpu_s > trial.packet.cpu_s + _SLACK_S


def _tests(tests_luck: bool) -> dict[str, _Test]:
    gross = {"Opposite verdict": _is("is_opposite"), "Worst over 2 times off": _is("is_far")}
    if tests_luck:
        gross |= {f"{title}, luck apart": _luck_apart(test) for title, test in gross.items()}
        gross["Luck"] = lambda trial, _: trial.is_luck
        gross["Luck, at other odds"] = Trial.has_other_odds
    return {
        "Median within 3%, worst within 10%": _is("is_within_both"),
        "Median alone": _is("is_median_within"),
        "Worst alone": _is("is_worst_within"),
        "Lost within 2 times or 20": _is("is_lost_within"),
        **gross,
        "Crashed, which misses all": _is("has_crashed"),
        f"Over {_SLACK_S} s slower": _is_slower,
    }


def _print_counts(name: str, trials: Sequence[Trial], tests: dict[str, _Test]) -> None:
    _print_head(f"**{name}**", "Cases", *tests)
    for title, group in _groups(trials):
        if group:
            first, *rest = (sum(test(each, name) for each in group) for test in tests.values())
            _print_row(title, len(group), f"{first} ({first / len(group):.0%})", *rest)


def _print_sizes(trials: Sequence[Trial]) -> None:
    names = [*trials[0].pairs]
    _print_head(f"Of {len(trials)} cases", *names)
    for step in ("median", "mean", "worst"):
        sizes = [[abs(getattr(t.pairs[name], f"{step}_error")) for t in trials] for name in names]
        for words, share in _QUANTILES.items():
            bounds = np.quantile(sizes, share, axis=1, method="inverted_cdf")
            _print_row(f"Error of the {step} step in {words}", *(f"{x:.1%}" for x in bounds))
    packet_s = np.array([each.packet.cpu_s for each in trials])
    runs_s = np.array([[each.pairs[name].other.cpu_s for each in trials] for name in names])
    means = (f"{each:.1f} s" for each in runs_s.mean(axis=1))
    _print_row(f"Mean CPU time, where packet's is {packet_s.mean():.1f} s", *means)
    _print_row("Most over packet's", *(f"{max(0, *each):.1f} s" for each in runs_s - packet_s))


def _print_reruns(trials: Sequence[Trial]) -> None:
    _print_head("Seed", "Run", "Miss is luck", "Worst step in ms, then under other seeds")
    for trial in trials:
        for name, results in trial.reruns.items():
            is_miss = name != "packet" and trial.pairs[name].disagrees
            luck = ("yes" if trial.is_explained(name) else "no") if is_miss else ""
            _print_row(trial.seed, name, luck, ", ".join(map(_worst, results)))


def print_totals(trials: Sequence[Trial], tests_luck: bool) -> None:
    if crashed := [str(each.seed) for each in trials if each.packet.status == CRASHED]:
        print(f"\nLeft out of the totals, since packet crashed: {', '.join(crashed)}")
    trials = [each for each in trials if each.pairs]
    if not trials:
        return
    if any(each.reruns for each in trials):
        _print_reruns(trials)
    for name in trials[0].pairs:
        _print_counts(name, trials, _tests(tests_luck))
    _print_sizes(trials)
