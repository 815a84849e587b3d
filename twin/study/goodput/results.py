"""The table, the plots, and the answer in words."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from twin.study.assumptions.dependence import AssumptionCheck
from twin.study.batch.intervals import CONFIDENCE, Interval
from twin.study.batch.pages import Findings, Plot, PlotPoint, ResultTable, percent, spreads
from twin.study.goodput.model import GoodputModel
from twin.telemetry.wording import distinct, format_points, format_seconds
from twin.units import SECOND

LEAST_LEAD = 0.01
"""The least lead in goodput that counts."""
_Curves = dict[str, list[GoodputModel]]


def findings_of(
    name: str,
    models: Sequence[GoodputModel],
    faults_on: Sequence[int],
    warnings: Sequence[str],
    check: AssumptionCheck | None,
) -> Findings:
    curves: _Curves = {}
    for each in models:
        curves.setdefault(each.cluster.transport, []).append(each)
    first, *others = curves.values()
    lead = " ".join(verdict(first, other) for other in others)
    plots = [
        _plot("Goodput", "%", curves, lambda each: each.goodput),
        _plot("Goodput lost to the network", "%", curves, lambda e: e.lost_to(e.of_network)),
        _plot("Steps an hour", "", curves, lambda each: each.steps_per_hour),
    ]
    notes = _method(models[-1], faults_on) + [f"Note: {each}." for each in warnings[:3]]
    table = ResultTable(_columns(models), 3)
    lead = lead or "Name several --transports to see which leads."
    cautions = []
    if check:
        lead, notes = lead + check.verdict(), [*notes, *check.notes()]
        cautions = list(map(str, check.dependences))
    return Findings(f"Goodput of {name} against its size", lead, table, plots, notes, (), cautions)


def leads_from(own: Sequence[GoodputModel], other: Sequence[GoodputModel]) -> int | None:
    """The size from which on `own` leads."""
    pairs = zip(reversed(own), reversed(other), strict=True)
    ahead = list(takewhile(lambda p: p[0].goodput.mean - p[1].goodput.mean >= LEAST_LEAD, pairs))
    return ahead[-1][0].cluster.gpus if ahead else None


def verdict(own: Sequence[GoodputModel], other: Sequence[GoodputModel]) -> str:
    mine, theirs = own[-1], other[-1]
    names = mine.cluster.transport, theirs.cluster.transport
    end = " against ".join(distinct([mine.goodput.mean, theirs.goodput.mean], percent))
    speed, _ = distinct([mine.steps_per_hour.mean / theirs.steps_per_hour.mean, 1], _decimals)
    end += f" on {mine.cluster.gpus:,} GPUs, where it makes {speed} times as many steps."
    if gpus := leads_from(own, other):
        return f"{names[0]} leads {names[1]} by a point or more from {gpus:,} GPUs: {end}"
    return f"{names[0]} does not lead {names[1]} by a point: {end}"


def _columns(models: Sequence[GoodputModel]) -> dict[str, list[str]]:
    lost = [each.lost_to(each.of_network) for each in models]
    of_hosts = [each.restarts_per_day(each.of_hosts) for each in models]
    return {
        "GPUs": [f"{each.cluster.gpus:,}" for each in models],
        "Transport": [each.cluster.transport for each in models],
        "Network": [each.network for each in models],
        "Healthy step": distinct((each.step_s for each in models), format_seconds),
        "Goodput": spreads([each.goodput for each in models], format_points),
        "Lost to the network": spreads(lost, format_points),
        "Restarts a day: hosts": distinct(of_hosts, _decimals),
        "network": distinct((each.restarts_per_day(each.of_network) for each in models), _decimals),
        "Steps an hour": distinct(each.steps_per_hour.mean for each in models),
    }


def _decimals(value: float, digits: int) -> str:
    return f"{value:,.{digits - 1}f}"


def _plot(title: str, unit: str, curves: _Curves, of: Callable[[GoodputModel], Interval]) -> Plot:
    series = {
        name: [PlotPoint(each.cluster.gpus, of(each), each.network) for each in models]
        for name, models in curves.items()
    }
    return Plot(title, "GPUs", title, series, unit, is_x_logarithmic=True)


def _method(largest: GoodputModel, faults_on: Sequence[int]) -> list[str]:
    job = largest.cluster.scenario.workload
    every, takes = (
        format_seconds((time_ps or 0) / SECOND)
        for time_ps in (job.checkpoint_every_ps, job.restart_takes_ps)
    )
    sizes = " and ".join(f"{gpus:,}" for gpus in faults_on)
    return [
        "Goodput is the share of the time that the steps which are kept would take on the same "
        "network without faults. Steps an hour also has the speed of that network. Lost to the "
        "network is what goodput would gain if no link or switch failed.",
        "Whole days were not simulated. The healthy step was, at each size. What each kind of "
        f"fault costs each transport was simulated on {sizes} GPUs. Each cluster takes "
        "that from the largest that is not above its own size, and weights it by how often the "
        "fault comes at its own; faults.csv has both. The job takes a checkpoint every "
        f"{every}, and a restart takes {takes}.",
        f"With several seeds, the bounds are the {CONFIDENCE:.0%} interval over when and where the "
        "faults came. They leave out any error in the rates.",
    ]
