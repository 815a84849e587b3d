"""A what-if's page to forward."""

from collections.abc import Callable, Iterator

from twin.scenario import format_time
from twin.study.batch.intervals import CONFIDENCE
from twin.study.batch.pages import percent
from twin.study.brief.blocks import Bar, Bars, Table, Text
from twin.study.brief.costs import Price, cost_writer, price_note
from twin.study.brief.fabric_map import Named, faults_named, map_of
from twin.study.brief.layout import Action, Brief, Section, sentence, subject_of, trust_of
from twin.study.whatif.answer import PLAN, UNFELT, Verdict, WhatIf
from twin.study.whatif.today import some
from twin.telemetry.wording import counted, distinct, format_seconds

_MOST_BARS, _MOST_WAVES, _MOST_SPELT_OUT = 8, 64, 4
Cost = Callable[[float], str]


def brief_of(answer: WhatIf, price: Price | None) -> Brief:
    verdict, details, waves = answer.verdict, answer.details(), answer.waves
    cost = cost_writer(price, [answer.total_gpu_hours.mean])
    parts = [Named(f"Cannot be done: {some(_never(answer))}", _never(answer), "harmful")]
    planned = [target for wave in waves for target in wave.verdict.targets]
    parts.append(Named(f"Can be done: {some(planned)}", planned, "chosen"))
    parts += faults_named([*answer.today.in_force, *answer.today.recurring])
    trust = trust_of(
        [answer.scenario],
        f"Whiskers are {CONFIDENCE:.0%} confidence intervals over the seeds. Work passes only if "
        "its whole interval is within the limit.",
    )
    limit = f"The red line is the limit: {details['Limit']}."
    failures = [(some(each.targets), each.describe(answer.limit)) for each in answer.never]
    return Brief(
        "May this work go ahead?",
        f"{subject_of(answer.scenario)}. Asked: {verdict.actions.describe()}, for "
        f"{format_time(answer.outage_ps)}.",
        "good" if verdict.go else "open" if waves and not answer.never else "bad",
        (_verdict(answer), _outlook(answer, cost)),
        list(_actions(answer)),
        [
            Section("How much slower the steps are", [Text(limit, is_caption=True), _bars(answer)]),
            Section("The plan", [_plan(answer, cost)]),
            Section("What fails even alone", [Table(("Part", "Why"), failures)]),
            Section("Why not all at once", [Text(verdict.failure or "")]),
            Section("Where", [map_of(answer.scenario, parts)]),
        ],
        trust
        | {"Simulated": sentence(details["Simulated"]), "Today": sentence(details["Today"])}
        | price_note(price),
        [UNFELT] * verdict.is_unfelt,
    )


def _never(answer: WhatIf) -> list[str]:
    return [each.targets[0] for each in answer.never]


def _verdict(answer: WhatIf) -> str:
    verdict = answer.verdict
    if verdict.fails_anyway:
        return "No-go: the job fails even without this work."
    together = " as one wave" * (len(verdict.targets) > 1)
    if verdict.slowdown is None:
        return f"No-go{together}: a job would not get through it."
    mean, limit = distinct([max(verdict.slowdown.mean, 0), answer.limit], percent)
    if verdict.go:
        return f"Go: steps are {mean} slower meanwhile, within the limit of {limit}."
    how = "too close to" if verdict.is_unsure else "over"
    return f"No-go{together}: steps would be {mean} slower, which is {how} the limit of {limit}."


def _outlook(answer: WhatIf, cost: Cost) -> str:
    total = f"takes {format_seconds(answer.total_s)} and costs {cost(answer.total_gpu_hours.mean)}"
    if answer.verdict.go:
        return f"It {total}."
    if answer.verdict.fails_anyway:
        return "What stops it has to be mended first."
    if not answer.waves:
        return "No part of it passes even alone."
    what = f"All but {some(_never(answer))}" if answer.never else "It"
    return f"{what} can be done in {counted(len(answer.waves), 'wave')}, a plan that {total}."


def _actions(answer: WhatIf) -> Iterator[Action]:
    waves = answer.waves
    if answer.verdict.fails_anyway:
        yield Action(f"Mend what stops the job, and ask again. {answer.verdict.failure}")
    if any(wave.verdict.actions.evict for wave in waves):
        yield Action("To evict hosts, restart the job on spares just after a checkpoint.")
    if len(waves) > _MOST_SPELT_OUT:
        yield Action(
            f"Do the {len(waves):,} waves of the plan below, each once the one before is back."
        )
    else:
        for wave in waves:
            lead = "once those are back, " * (wave.number > 1)
            yield Action(sentence(lead + wave.verdict.actions.describe()))
    if answer.never:
        yield Action(
            f"Leave {some(_never(answer))} until a repair gives the job room, or until it stops."
        )
    if answer.verdict.is_unsure:
        yield Action("More `--seeds` may show that it can all be done at once.")


def _bars(answer: WhatIf) -> Bars:
    def bar(label: str, verdict: Verdict) -> Bar:
        slowdown = verdict.slowdown
        return Bar(
            label, slowdown, percent(slowdown.mean) if slowdown else "a job fails", verdict.go
        )

    def slowdown_of(numbered: tuple[int, Verdict]) -> float:
        return numbered[1].slowdown.mean if numbered[1].slowdown else 0.0

    slowest = sorted(enumerate(answer.batches, 1), key=slowdown_of)[-_MOST_BARS:]
    among = ", among the slowest" * (len(answer.batches) > _MOST_BARS)
    bars = [bar(f"Wave {n}{among}", each) for n, each in sorted(slowest, key=lambda e: e[0])]
    return Bars([bar("All at once", answer.verdict), *bars], answer.limit)


def _plan(answer: WhatIf, cost: Cost) -> Table:
    rows = [
        (
            number,
            verdict.actions.describe(in_full=True).replace(",", ", "),
            format_seconds(start_s),
            verdict.lost_gpu_hours and cost(verdict.lost_gpu_hours.mean),
        )
        for number, start_s, _, verdict in answer.waves
    ]
    return Table(("Wave", "Do", "Starts after", "Cost"), rows, _MOST_WAVES, PLAN)
