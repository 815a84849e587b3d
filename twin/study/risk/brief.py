"""The page to forward about the next failure."""

from collections.abc import Callable, Iterator, Sequence

from twin.scenario import Scenario, format_time
from twin.study.batch.intervals import CONFIDENCE
from twin.study.brief.blocks import Bar, Bars, Table, Text
from twin.study.brief.costs import Price, cost_writer, price_note
from twin.study.brief.fabric_map import Named, faults_named, map_of
from twin.study.brief.layout import Action, Brief, Section, sentence, subject_of, trust_of
from twin.study.risk.answer import Fatal, Group, Repair, Risk, some
from twin.telemetry.wording import counted, format_number

_MOST_REPAIRS, _MOST_BARS, _MOST_MARKED = 4, 12, 5
Cost = Callable[[float], str]


def brief_of(answer: Risk, scenario: Scenario, price: Price | None) -> Brief:
    cost = cost_writer(price, (g.lost_gpu_hours.mean for g in answer.costly if g.lost_gpu_hours))
    always = [group for group in answer.fatal if group.when_healthy]
    parts = [_marked(group) for group in answer.newly_fatal[:_MOST_MARKED]]
    parts += faults_named([*answer.today.in_force, *answer.today.recurring])
    trust = trust_of([scenario], f"Whiskers are {CONFIDENCE:.0%} confidence intervals.")
    trust["Method"] = "What is fatal follows from the wiring and the job's traffic."
    if any(group.lost_gpu_hours for group in answer.costly):
        trust["Method"] += (
            f" A cost is that of one part of its group, from {answer.steps} steps on "
            f"{answer.seeds} seeds, with and without its failure."
        )
    trust["Today"] = sentence(answer.today.describe())
    repair_in = format_time(answer.repair_in_ps)
    return Brief(
        "Which next failure would hurt?",
        subject_of(scenario),
        "bad" if answer.failure or answer.newly_fatal else "good",
        (_state(answer), _advice(answer, cost)),
        list(_actions(answer, cost)),
        [
            Section("Fatal because of today's faults", [_fatal(answer.newly_fatal, True)]),
            Section("Why the job cannot run", [Text(answer.failure or "")]),
            Section("Where", [map_of(scenario, parts)]),
            Section(f"Costly, if repaired in {repair_in}", [_costly(answer, cost)]),
            Section("Fatal on a healthy cluster too", [_fatal(always, False)]),
        ],
        trust | price_note(price),
        answer.caveats,
    )


def _state(answer: Risk) -> str:
    return "The job cannot run on today's cluster." if answer.failure else answer.headline()


def _gain(repair: Repair, cost: Cost) -> str:
    if repair.is_blocking or repair.no_longer_fatal:
        return repair.describe()
    return f"a next failure then costs up to {cost(repair.spared_gpu_hours)} less"


def _advice(answer: Risk, cost: Cost) -> str:
    if answer.repairs:
        return f"Repair {answer.repairs[0].target} first."
    return answer.describe_dearest(cost) or "No repair was found that lowers the risk."


def _actions(answer: Risk, cost: Cost) -> Iterator[Action]:
    for repair in answer.repairs[:_MOST_REPAIRS]:
        yield Action(f"Repair {repair.target}: {_gain(repair, cost)}.")
    if rest := [repair.target for repair in answer.repairs[_MOST_REPAIRS:]]:
        yield Action(f"Then repair {some(rest)}.")
    if exposed := [t for g in answer.newly_fatal if not g.is_assumed for t in g.targets]:
        yield Action(f"Until then, put off any work on {some(exposed)}.")
    if not answer.repairs:
        yield Action("Find what stops the job." if answer.failure else "No repair is urgent.")


def _marked(group: Group) -> Named:
    targets: Sequence[str] = group.targets
    if group.is_assumed:
        targets = [link for optic in group.targets for link in optic.split(",")]
    return Named(f"Now fatal: {_named(group)}", targets, "harmful")


def _named(group: Group) -> str:
    return f"{group.noun}: {some(group.names, group.count)}"


def _fatal(groups: Sequence[Fatal], has_causes: bool) -> Table:
    rows = [
        (
            _named(group),
            *[some(group.because_of)] * has_causes,
            group.per_year and format_number(group.per_year, 2),
        )
        for group in groups
    ]
    return Table(("The loss of any of", *["Because of"] * has_causes, "Times a year"), rows)


def _costly(answer: Risk, cost: Cost) -> Bars:
    bars = []
    priced = [each for each in answer.costly if each.lost_gpu_hours or each.failure][:_MOST_BARS]
    for group in priced:
        lost, label = group.lost_gpu_hours, group.names[0]
        label += f", one of {group.noun}" * (group.count > 1)
        label += f", worse because of {some(group.because_of)}" * bool(group.because_of)
        bars.append(Bar(label, lost, cost(lost.mean) if lost else "kills a job"))
    if more := len(answer.costly) - len(priced):
        bars.append(Bar(f"And {counted(more, 'more group')}, which --json lists", None, ""))
    return Bars(bars)
