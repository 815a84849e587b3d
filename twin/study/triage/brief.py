"""A triage's page to forward."""

import math
from collections.abc import Callable, Iterator

from twin.study.batch.intervals import CONFIDENCE
from twin.study.brief.blocks import Bar, Bars, Table, Text
from twin.study.brief.costs import Price, cost_writer, price_note
from twin.study.brief.fabric_map import Named, faults_named, map_of
from twin.study.brief.layout import Action, Brief, Section, sentence, subject_of, trust_of
from twin.study.triage.answer import ACCURACY, CAUSES, Triage
from twin.study.triage.prices import ACTIONS
from twin.study.whatif.today import some
from twin.telemetry.wording import format_percent, format_seconds

_REPAIR_TIMES_S = (600, 3600, 4 * 3600, 24 * 3600, 7 * 24 * 3600)
Cost = Callable[[float], str]


def brief_of(answer: Triage, price: Price | None) -> Brief:
    cost = cost_writer(price, (each.lost_gpu_hours.mean for each in answer.options.values()))
    repair_in, details = format_seconds(answer.repair_in_s), answer.details()
    parts = [Named("; ".join(answer.condition) or answer.target, [answer.target], "harmful")]
    parts += faults_named([*answer.today.in_force, *answer.today.recurring])
    trust = trust_of(
        [answer.scenario],
        f"Whiskers are {CONFIDENCE:.0%} confidence intervals over the seeds. Choices are too close "
        f"to call if those overlap, or if their costs are within {ACCURACY:.0%}.",
    )
    trust["Simulated"] = sentence(details["Simulated"]) + " Longer times are extended from those."
    if restarts := details.get("Restarts"):
        trust["Restarts"] = f"They {restarts}."
    return Brief(
        f"Keep, drain or evict {answer.target}?",
        subject_of(answer.scenario),
        "open" if answer.is_open else "good",
        answer.no_choice() or (_choice(answer), _why(answer, cost)),
        list(_actions(answer)),
        [
            Section(
                f"The cost of each choice, with a repair in {repair_in}", [_bars(answer, cost)]
            ),
            Section("What those costs are made of", [_causes(answer, cost)]),
            Section(
                "If the repair comes at another time",
                [Text(_flips(answer)), _by_repair_time(answer, cost)],
            ),
            Section("Failures that would now kill the job", [_hazards(answer)]),
            Section("Where", [map_of(answer.scenario, parts)]),
        ],
        trust | price_note(price),
    )


def _choice(answer: Triage) -> str:
    is_a_part = answer.best == "evict" and answer.target not in answer.options["evict"].how
    return f"{answer.best.capitalize()} {'the host of ' * is_a_part}{answer.target}."


def _why(answer: Triage, cost: Cost) -> str:
    hours = {action: option.lost_gpu_hours.mean for action, option in answer.options.items()}
    text = f"That costs {cost(hours.pop(answer.best))} until a repair in "
    text += format_seconds(answer.repair_in_s)
    if answer.masked_by:
        return f"{text}, but {some(answer.masked_by)} may hide its cost."
    if answer.is_eviction_unpriced:
        return f"{text}, but evicting was not priced, and may cost less."
    if not hours:
        return f"{text}, and nothing else can be done."
    other = min(answer.too_close or hours, key=hours.__getitem__)
    doubt = ", which is too close to call" * bool(answer.too_close)
    return f"{text}, against {cost(hours[other])} to {other} it{doubt}."


def _actions(answer: Triage) -> Iterator[Action]:
    yield Action(sentence(answer.options[answer.best].how))
    for action in answer.too_close:
        yield Action(f"Or, if it is less trouble, {answer.options[action].how}.")
    if answer.is_eviction_unpriced:
        yield Action(f"Ask again about evicting: {answer.impossible['evict']}.")
    if flip := answer.flip:
        time = format_seconds(flip.repair_in_s)
        if flip.repair_in_s > answer.repair_in_s:
            yield Action(f"If the repair will take over {time}, {flip.later} it instead.")
        else:
            yield Action(f"If it can be repaired within {time}, {flip.sooner} it instead.")
    yield from map(Action, answer.notes)


def _flips(answer: Triage) -> str:
    if answer.flips:
        return f"The best choice is to {answer.describe_flips()}."
    return sentence(answer.describe_flips().removeprefix("never: "))


def _bars(answer: Triage, cost: Cost) -> Bars:
    bars = []
    for action in ACTIONS:
        lost = option.lost_gpu_hours if (option := answer.options.get(action)) else None
        text = cost(lost.mean) if lost else f"cannot be done: {answer.impossible.get(action)}"
        bars.append(Bar(action.capitalize(), lost, text, action == answer.best))
    return Bars(bars)


def _causes(answer: Triage, cost: Cost) -> Table:
    rows = []
    for action, option in answer.options.items():
        for cause, hours in sorted(option.causes.items(), key=lambda each: -each[1]):
            is_slow = cause == "slowdown" and action != "evict" and option.slowdown
            longer = f", {format_percent(option.slowdown or 0)} longer" if is_slow else ""
            rows += [(action.capitalize(), CAUSES[cause] + longer, cost(hours))] * bool(hours)
    return Table(("Choice", "Pays for", "Cost"), rows)


def _by_repair_time(answer: Triage, cost: Cost) -> Table:
    priced = dict(answer.by_repair_time)
    wanted_s = (*_REPAIR_TIMES_S, answer.repair_in_s)
    times_s = {min(priced, key=lambda time_s: abs(math.log(time_s / each))) for each in wanted_s}
    rows = [
        (format_seconds(time_s), *(cost(priced[time_s][action]) for action in answer.options))
        for time_s in sorted(times_s)
    ]
    return Table(("Repair in", *map(str.capitalize, answer.options)), rows)


def _hazards(answer: Triage) -> Table:
    rows = [
        (
            action.capitalize(),
            each.name + f" (any of {each.elements:,})" * (each.elements > 1),
            format_percent(chance, 2),
        )
        for action, option in answer.options.items()
        for each in option.hazards
        for chance in [-math.expm1(-each.per_s * answer.repair_in_s)]
    ]
    return Table(("Choice", "Failure", "Chance before the repair"), rows)
