"""A comparison's page to forward."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from twin.scenario.problems import listed
from twin.study.batch.intervals import CONFIDENCE, interval
from twin.study.batch.pages import dollars
from twin.study.brief.blocks import MISSING, Bar, Bars, Table
from twin.study.brief.costs import Price, cost_writer, price_note
from twin.study.brief.layout import Action, Brief, Section, trust_of
from twin.study.compare.study import Comparison, VariantResult
from twin.study.compare.winners import FASTEST, LEAST_LOST, Score, describe, leaders_of, score_of
from twin.telemetry.wording import counted, distinct, format_percent, format_seconds

_LOST = "lost_gpu_hours"


def brief_of(compared: Comparison, price: Price | None) -> Brief:
    results, findings, _winners = compared.results, compared.findings, compared.winners
    scores = {each.variant.label: score_of(each.pairs) for each in results if each.pairs}
    cost = cost_writer(price, (v.mean for each in results if (v := each.over_seeds(_LOST))))
    chosen = _choice(compared)
    intervals = "None: each figure is of one seed."
    if compared.seeds > 1:
        intervals = (
            f"Each figure is the mean of {compared.seeds} seeds. Whiskers and ± are its "
            f"{CONFIDENCE:.0%} confidence interval."
        )
    trust = trust_of((each.variant.scenario for each in results), intervals)
    sizes = sorted({each.variant.scenario.fabric.installed_gpus for each in results})
    return Brief(
        findings.title,
        f"{counted(len(results), 'variant')}, on {' or '.join(f'{n:,}' for n in sizes)} GPUs",
        "good" if chosen and not (findings.cautions or _within_noise(compared)) else "open",
        _conclusion(compared, scores, cost),
        list(_actions(compared, scores, chosen)),
        [
            Section("Time for each step, with stalls and restarts", [_step_bars(compared, scores)]),
            Section("Lost to the faults", [_loss_bars(compared, cost)]),
            Section("Price of the network", [_price_bars(results)]),
            Section("Side by side", _side_by_side(compared)),
        ],
        trust | {"Assumptions": _assumptions(compared)} | price_note(price),
        [*findings.problems, *findings.notes],
    )


def _choice(compared: Comparison) -> str | None:
    """Whoever wins a question, if no other wins one."""
    named = set(filter(None, compared.winners.values()))
    return named.pop() if len(named) == 1 else None


def _level(compared: Comparison, scores: Mapping[str, Score]) -> list[str]:
    return leaders_of(scores, LEAST_LOST in compared.winners) or [*scores]


def _within_noise(compared: Comparison) -> list[str]:
    """Those whose steps, seed by seed, are not surely longer than the fastest's."""
    steps_s = {
        each.variant.label: [score_of([pair]).step_s for pair in each.pairs]
        for each in compared.results
    }
    if compared.seeds == 1 or not (fastest := compared.winners.get(FASTEST)):
        return []
    own_s, close = steps_s.pop(fastest), []
    for label, theirs_s in steps_s.items():
        leads_s = [theirs - own for theirs, own in zip(theirs_s, own_s, strict=True)]
        if all(map(math.isfinite, leads_s)) and (interval(leads_s).low or 0) <= 0:
            close.append(label)
    return close


def _conclusion(
    compared: Comparison, scores: Mapping[str, Score], cost: Callable[[float], str]
) -> tuple[str, str]:
    if not compared.winners:
        return "There is no winner yet.", "The twin itself failed on some of the runs."
    lived = [label for label, score in scores.items() if math.isfinite(score.step_s)]
    if not lived:
        return "The job does not get through in any variant.", "Their speed cannot be compared."
    first, *rest = sorted(lived, key=lambda label: (scores[label].deaths, scores[label].step_s))
    lead, level = describe(compared.winners), _level(compared, scores)
    if not any(compared.winners.values()) and 1 < len(level) < len(scores):
        lead = f"{listed(level, 'and')} are level, and ahead of the rest."
        rest = [label for label in rest if label not in level]
    times = distinct((scores[label].step_s for label in (first, *rest[:1])), format_seconds)
    clauses = [f"A step takes {times[0]} with {first}"]
    if rest:
        clauses[0] += f" and {times[1]} with {rest[0]}"
    by_label = {each.variant.label: each for each in compared.results}
    if dying := [label for label, score in scores.items() if score.deaths]:
        seeds = " in some seeds" * any(scores[label].deaths < 1 for label in dying)
        clauses.append(f"the job dies{seeds} with {' and '.join(dying)}")
    elif least := compared.winners.get(LEAST_LOST):
        lost = {k: v.mean for k, each in by_label.items() if (v := each.over_seeds(_LOST))}
        other = min(lost.keys() - {least}, key=lambda label: (lost[label], label))
        clauses.append(
            f"the faults cost {least} {cost(lost[least])} and {other} {cost(lost[other])}"
        )
    return lead, "; ".join(clauses) + "."


def _actions(
    compared: Comparison, scores: Mapping[str, Score], chosen: str | None
) -> Iterator[Action]:
    if not compared.winners:
        yield Action("Run the comparison again. It keeps the runs that finished.")
        return
    winners, results = compared.winners, compared.results
    if not (lived := [each for each in results if each.survived]):
        yield Action("Choose none yet. The notes below say why each job failed.")
        return
    fewest = min(len(each.failures) for each in lived)
    sound = {each.variant.label: each.bill.cost for each in lived if len(each.failures) == fewest}
    cheapest = min(sound, key=sound.__getitem__)
    if chosen:
        text = f"Choose {chosen}."
        if (extra := sound[chosen] - sound[cheapest]) > 0:
            share = format_percent(extra / sound[cheapest])
            text = (
                f"Choose {chosen} if its lead is worth {dollars(extra)}: its network costs "
                f"{share} more than that of {cheapest}, whose step takes "
                f"{format_seconds(scores[cheapest].step_s)}."
            )
        yield Action(text)
    elif any(winners.values()):
        yield Action(
            f"Choose {winners[FASTEST]} for speed, or {winners[LEAST_LOST]} if faults are more "
            "frequent than in this scenario."
        )
    else:
        costs = {each.variant.label: each.bill.cost for each in results}
        costs = {label: costs[label] for label in _level(compared, scores)}
        text = f"Choose among {listed(costs, 'and')} on other grounds."
        if len(set(costs.values())) > 1:
            text += (
                f" The cheapest of those networks is that of {min(costs, key=costs.__getitem__)}."
            )
        yield Action(text)
    for caution in compared.findings.cautions:
        yield Action(f"Measure before you commit. {caution}")
    if close := _within_noise(compared):
        yield Action(
            f"Run more `--seeds`: the lead in speed over {' and '.join(close)} may be chance."
        )
    if compared.seeds == 1:
        yield Action("Confirm it with `--seeds 5`, since one seed shows no noise.")


def _step_bars(compared: Comparison, scores: Mapping[str, Score]) -> Bars:
    lived = {label: each.step_s for label, each in scores.items() if math.isfinite(each.step_s)}
    texts = dict(zip(lived, distinct(lived.values(), format_seconds), strict=True))
    bars = []
    for each in compared.results:
        if (label := each.variant.label) not in lived:
            bars.append(Bar(label, None, "the job dies" if each.failures else MISSING))
            continue
        seeds_s = [score_of([pair]).step_s for pair in each.pairs]
        value = interval(list(filter(math.isfinite, seeds_s)))._replace(mean=lived[label])
        text = texts[label] + ", where the job lives" * bool(each.failures)
        bars.append(Bar(label, value, text, label == compared.winners.get(FASTEST)))
    return Bars(bars)


def _loss_bars(compared: Comparison, cost: Callable[[float], str]) -> Bars:
    if not any(each.variant.scenario.faults for each in compared.results):
        return Bars([])
    bars = []
    for each in compared.results:
        label, value = each.variant.label, each.over_seeds(_LOST)
        text = "at least " * bool(each.failures) + cost(value.mean) if value else MISSING
        bars.append(Bar(label, value, text, label == compared.winners.get(LEAST_LOST)))
    return Bars(bars)


def _price_bars(results: Sequence[VariantResult]) -> Bars:
    texts = distinct((each.bill.cost for each in results), dollars)
    pairs = zip(results, texts, strict=True)
    return Bars([Bar(each.variant.label, interval([each.bill.cost]), text) for each, text in pairs])


def _side_by_side(compared: Comparison) -> list[Table]:
    """A few variants are columns, which fit a page better than their many measures."""
    table = compared.findings.table
    lines: list[Sequence[str]] = [table.header, *table.rows]
    if len(table.rows) < len(table.header) // 2:
        lines = list(zip(*lines, strict=True))
    return [Table(lines[0], lines[1:], len(lines))]


def _assumptions(compared: Comparison) -> str:
    if compared.check is None:
        return "Whether an assumed constant decides the winner was not checked."
    verdict = " ".join(compared.findings.cautions) or compared.check.verdict().strip()
    return verdict or "No assumed constant was moved."
