"""Runs the healthy step at every size, and each kind of fault at a few small ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from twin.errors import OptionError
from twin.scenario import Scenario, ScenarioError
from twin.study.assumptions.dependence import CSV
from twin.study.batch.folder import StudyResult, fingerprint
from twin.study.batch.runner import Hosting, Runner, all_finished, seeded, studying
from twin.study.batch.runs import Run
from twin.study.compare.arguments import refuse_repeats
from twin.study.compare.variants import Original
from twin.study.goodput.assumptions import Contender, LeadCheck, Measured
from twin.study.goodput.clusters import SizedCluster, cluster
from twin.study.goodput.costs import FaultTrial
from twin.study.goodput.model import GoodputModel
from twin.study.goodput.rates import Rate, elements
from twin.study.goodput.results import findings_of
from twin.units import SECOND

_Key = tuple[str, int]
"""A transport and a size."""
_Trials = dict[str, list[Measured]]
"""The trials of each kind of fault, by seed."""
_SIZES = tuple(2**power for power in range(10, 18))
_FAULTS_ON = (1024, 4096)
_CHOSEN_HERE = {
    "fabric.gpus": "give --gpus",
    "workload.steps": "each run is as long as its faults need",
    "workload.duration": "each run is as long as its faults need",
}


class GoodputQuestion(NamedTuple):
    transports: Sequence[str]
    sizes: Sequence[int]
    faults_on: Sequence[int]
    """The sizes at which faults are simulated."""
    rates: Mapping[str, Rate]
    seeds: int
    checks_assumptions: bool = True

    def measured_size(self, gpus: int) -> int:
        """The size from which a cluster takes what its faults cost: never one above its own."""
        return max((size for size in self.faults_on if size <= gpus), default=gpus)


def goodput(
    source: str, settings: Mapping[str, object], question: GoodputQuestion, hosting: Hosting
) -> StudyResult[GoodputModel]:
    original = Original(source, settings)
    question = question._replace(
        sizes=question.sizes or _in_racks(_SIZES, original.scenario),
        faults_on=question.faults_on or _in_racks(_FAULTS_ON, original.scenario),
    )
    _check(original.scenario, settings, question)
    seeds = [each.seed for each in seeded(original.scenario, question.seeds)]
    sizes = sorted(question.sizes)
    measured_sizes = {gpus: question.measured_size(gpus) for gpus in sizes}
    clusters = {
        (transport, gpus): cluster(original, transport, gpus)
        for gpus in sorted({*sizes, *measured_sizes.values()})
        for transport in question.transports
    }
    for each in clusters.values():
        hosting.require_room(each.scenario)
    name, parts = original.scenario.name, [fingerprint(original.scenario)]
    asked = (list(question.transports), sizes, measured_sizes, question.rates)
    width = len(clusters) * len(question.rates)
    with studying(hosting, "goodput", name, parts, width, asked) as runner:
        steps_ps, warnings = _healthy_steps_ps(runner, clusters)
        faulted = {key: each for key, each in clusters.items() if key[1] in measured_sizes.values()}
        trials = _trials(runner, faulted, steps_ps, question.rates, seeds)
        costs = {
            key: {name: [m.trial.cost(*m.pair) for m in by_seed] for name, by_seed in own.items()}
            for key, own in trials.items()
        }
        models = [
            GoodputModel(
                each, steps_ps[key] / SECOND, question.rates, costs[key[0], measured_sizes[key[1]]]
            )
            for key, each in clusters.items()
            if key[1] in sizes
        ]
        check, rows = None, [each.row() for each in models]
        runner.folder.remove(CSV)
        if question.checks_assumptions and len(question.transports) > 1:
            largest = {each.cluster.transport: each for each in models}
            contenders = {
                label: Contender(model, trials[label, measured_sizes[sizes[-1]]])
                for label, model in largest.items()
            }
            check = LeadCheck(runner, contenders, question.rates, seeds[0]).run()
            runner.folder.write_csv(CSV, list(check.rows()))
            for label, row in zip(largest, rows[-len(largest) :], strict=True):
                row["depends_on"] = check.keys_for(label)
        findings = findings_of(name, models, sorted({*measured_sizes.values()}), warnings, check)
        runner.folder.write_csv("goodput.csv", rows)
        runner.folder.write_csv("faults.csv", [r for each in models for r in each.fault_rows()])
        return runner.folder.report(
            models, findings, *(each.scenario for each in clusters.values())
        )


def _in_racks(sizes: Sequence[int], scenario: Scenario) -> Sequence[int]:
    """The sizes in whole nodes, where a system or a job sets those: 1,024 GPUs take 16 of 72."""
    fabric, job = scenario.fabric, scenario.workload
    if not (fabric.system or job.gpus_used_per_node):
        return sizes
    return [-(-size // job.used_per_node(fabric)) * fabric.gpus_per_node for size in sizes]


def _check(scenario: Scenario, settings: Mapping[str, object], question: GoodputQuestion) -> None:
    for key in settings.keys() & _CHOSEN_HERE:
        raise OptionError(f"--set {key} would have no effect: {_CHOSEN_HERE[key]}")
    refuse_repeats(question.transports, question.sizes)
    if not scenario.workload.checkpoint_every_ps:
        raise ScenarioError(
            "workload: goodput turns on what a restart costs; add checkpoint_every and "
            "restart_takes, such as 10min and 5min"
        )
    fabric, job = scenario.fabric, scenario.workload
    has_spares = fabric.gpus_per_node - job.used_per_node(fabric) >= fabric.gpus_per_host
    if job.gpus_used_per_node and job.spare == "host" and not has_spares:
        raise ScenarioError(
            "workload.gpus_used_per_node: leaves no host of a node spare, so the first that dies "
            "ends the job; lower it, or leave it out for spares from outside the fabric"
        )
    if scenario.faults:
        raise ScenarioError("faults: the study injects its own, by --rates; add --set faults=null")
    if any(limit is not None for _, limit in scenario.expect):
        raise ScenarioError("expect: the study judges no limits; add --set expect=null")


def _healthy_steps_ps(
    runner: Runner, clusters: Mapping[_Key, SizedCluster]
) -> tuple[dict[_Key, int], list[str]]:
    """The time of each cluster's healthy step, and the warnings of those runs."""
    runs = [Run(each.changed({"workload.steps": 1}), each.label) for each in clusters.values()]
    steps_ps, warnings = {}, []
    for key, run, outcome in zip(clusters, runs, all_finished(runner.run(runs)), strict=True):
        if not outcome.survived:
            failure = outcome.summary["failure"]
            raise ScenarioError(f"{run.label}: the job fails without any fault. {failure}")
        steps_ps[key] = int(outcome.steps()["end_ps"][0])
        warnings += outcome.summary["warnings"]
    return steps_ps, list(dict.fromkeys(warnings))


def _trials(
    runner: Runner,
    clusters: Mapping[_Key, SizedCluster],
    steps_ps: Mapping[_Key, int],
    rates: Mapping[str, Rate],
    seeds: Sequence[int],
) -> dict[_Key, _Trials]:
    """Measures every kind of fault on every cluster that has an element of that kind."""
    trials = [
        (key, name, FaultTrial(each, rate, seed, steps_ps[key]))
        for key, each in clusters.items()
        for name, rate in rates.items()
        if len(elements(each.scenario, rate.element))
        for seed in seeds
    ]
    pairs = all_finished(runner.run_pairs(trial.runs(name) for _, name, trial in trials))
    measured: dict[_Key, _Trials] = {key: {} for key in clusters}
    for (key, name, trial), pair in zip(trials, pairs, strict=True):
        measured[key].setdefault(name, []).append(Measured(trial, pair))
    return measured
