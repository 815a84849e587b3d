"""An explanation in words, for the terminal: its verdict, and the tables under it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from twin.telemetry.wording import counted, distinct, format_percent, format_seconds

Findings = dict[str, Any]

_MOST_NAMED = 4


def format_costs(costs_hours: Sequence[float]) -> list[str]:
    """The costs in one unit, which suits the largest, with enough digits to tell them apart."""
    is_small = max(map(abs, costs_hours), default=0) < 0.01
    factor, unit = (3600, "GPU-seconds") if is_small else (1, "GPU-hours")
    return [f"{text} {unit}" for text in distinct(factor * each for each in costs_hours)]


def hours_writer(found: Findings) -> Callable[[float], str]:
    """Writes any cost of these findings: the same everywhere, and unlike every other."""
    rows = (*found["repairs"], *found["failures"])
    costs = [*found["lost_gpu_hours"].values(), *(row["lost_gpu_hours"] for row in rows)]
    return dict(zip(costs, format_costs(costs), strict=True)).__getitem__


def listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{', '.join(names[: _MOST_NAMED - 1])} and {len(names) - _MOST_NAMED + 1:,} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def verdict(found: Findings) -> str:
    lost, repairs, hours = found["lost_gpu_hours"], found["repairs"], hours_writer(found)
    hosts = [each for each in repairs if not each["is_network"]]
    rest = f"{hours(lost['unexplained'])} could not be traced to one of the faults."
    also = f" {rest}" * bool(lost["unexplained"])
    if found["network_innocent"] is False:
        share = lost["network"] / lost["total"] if lost["total"] else 1
        worst = _worst([each for each in repairs if each["is_network"]])
        sentence = (
            f"The network cost {hours(lost['network'])}, "
            f"{distinct([share, 1], format_percent)[0]} of the loss. "
        )
        if len(worst) == 1:
            sentence += f"Its worst fault was {worst[0]}."
        else:
            sentence += f"Its worst faults share the blame equally: {listed(worst)}."
        if lost["gpus"] > lost["network"] + lost["unexplained"]:
            return f"The main cause was not the network, but {_hosts(hosts)}. {sentence}{also}"
        return sentence + also
    cause = f" {hours(lost['gpus'])} were lost to {_hosts(hosts)}." if hosts else ""
    if found["network_innocent"] is None:
        if not lost["unexplained"]:
            rest = "the replays were too few to rule out all of its faults."
        return f"The network is not cleared: {rest}{cause}"
    if not hosts and not lost["unexplained"]:
        return "The network was innocent: no step was slow."
    return f"The network was innocent.{cause}{also}"


def _worst(repairs: Sequence[Findings]) -> list[str]:
    most = repairs[0]["lost_gpu_hours"]
    return [_named(each) for each in repairs if math.isclose(each["lost_gpu_hours"], most)]


def _hosts(repairs: Sequence[Findings]) -> str:
    more = f" and {counted(len(repairs) - 1, 'other GPU or node', 'other GPUs or nodes')}"
    return _named(repairs[0]) + more * (len(repairs) > 1)


def _named(repair: Findings) -> str:
    return f"{repair['target']} ({', '.join(repair['kinds'])})"


class TitledTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def headline(found: Findings) -> str:
    lead = f"At {found['at']['time']}: " if found["at"] else ""
    return f"{lead}{found['verdict']}"


def sections(found: Findings) -> Iterator[str | TitledTable]:
    """The lines and tables under the verdict. A table without rows is not to be shown."""
    hours = hours_writer(found)
    yield describe_steps(found)
    yield _repairs(found["repairs"], hours)
    if unexplained := found["lost_gpu_hours"]["unexplained"]:
        yield f"Not traced to a fault: {hours(unexplained)}."
    if found["not_cleared"]:
        yield f"Not cleared: {listed(found['not_cleared'])}."
    if found["harmless"]:
        yield f"No measurable cost: {listed(found['harmless'])}."
    yield _still_down(found["still_down"])
    yield _failures(found["failures"], hours)
    yield _most_delayed_steps(found["slow_steps"])


def describe_steps(found: Findings) -> str:
    steps = found["steps"]
    failures = f", and the job failed {counted(len(found['failures']), 'time')}"
    if not steps["count"]:
        return f"No step finished{failures * bool(found['failures'])}."
    limit = format_percent(steps["slow_over"])
    slow = f"{steps['slow']:,} of {counted(steps['count'], 'step')} took over {limit} longer"
    healthy = f"than in a healthy run of the same seed{failures * bool(found['failures'])}."
    if not steps["dragged"]:
        return f"{slow} {healthy}"
    drag = f"took {format_percent(steps['drag'])} longer on average"
    if not steps["slow"]:
        return f"{steps['dragged']:,} of {counted(steps['count'], 'step')} {drag} {healthy}"
    return f"{slow} {healthy} Another {steps['dragged']:,} {drag}."


def _repairs(repairs: Sequence[Findings], hours: Callable[[float], str]) -> TitledTable:
    header = "#", "lost", "fault", "kind", "network", "first occurrence", "slow steps", "failures"
    rows = [
        (
            place,
            hours(repair["lost_gpu_hours"]),
            repair["target"],
            ", ".join(repair["kinds"]) + f" x{repair['strikes']:,}" * (repair["strikes"] > 1),
            "yes" if repair["is_network"] else "no",
            repair["first_strike"],
            f"{repair['slow_steps']:,}",
            repair["failures"],
        )
        for place, repair in enumerate(repairs, 1)
    ]
    return TitledTable("Repair list", header, rows)


def _still_down(entries: Sequence[Findings]) -> TitledTable:
    rows = [
        (each["target"], each["kind"], "before the run" if each["before_run"] else each["since"])
        for each in entries
    ]
    return TitledTable("Still faulty at the end of the run", ("fault", "kind", "since"), rows)


def blamed(row: Findings) -> str | None:
    shares = row["shares"]
    return listed(sorted(shares, key=lambda target: -shares[target])) or None


def _failures(failures: Sequence[Findings], hours: Callable[[float], str]) -> TitledTable:
    rows = [
        (row["time"], row["event"], hours(row["lost_gpu_hours"]), row["link"], blamed(row))
        for row in failures
    ]
    return TitledTable("Failures", ("time", "event", "lost", "link", "fault"), rows)


def _most_delayed_steps(steps: Sequence[Findings]) -> TitledTable:
    worst: dict[object, Findings] = {}
    for step in sorted(steps, key=lambda step: step["healthy_s"] - step["duration_s"]):
        worst.setdefault(step["fault"], step)
    times_s = [step[key] for step in worst.values() for key in ("duration_s", "healthy_s")]
    written = dict(zip(times_s, distinct(times_s, format_seconds), strict=True))
    rows = [
        (
            step["step"],
            step["time"],
            written[step["duration_s"]],
            written[step["healthy_s"]],
            step["collective"],
            f"{step['rank']} on {step['host']}" if step["host"] else step["rank"],
            step["link"],
            blamed(step),
        )
        for step in worst.values()
    ]
    header = "step", "time", "took", "healthy", "held up in", "rank", "link", "fault"
    return TitledTable("The most delayed step of each cause", header, rows)
