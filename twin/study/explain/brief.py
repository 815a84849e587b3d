"""An explanation's page to forward."""

from collections.abc import Iterator
from datetime import tzinfo
from pathlib import Path

from twin.study.brief.blocks import Table, Text
from twin.study.brief.clock import Clock
from twin.study.brief.costs import Price, cost_writer, price_note
from twin.study.brief.layout import Action, Brief, Section, Tone, subject_of, trust_of
from twin.study.explain.explanation import Explained
from twin.study.explain.incident import Incident
from twin.study.explain.next_steps import REPAIR_IN, risk_command, triage_command, triage_commands
from twin.study.explain.verdict import Findings, blamed, describe_steps, listed
from twin.telemetry.goodput import gpu_hours
from twin.telemetry.wording import counted, distinct, format_percent, format_seconds
from twin.units import seconds

_MOST_ACTIONS = 4
_SHARE_WORTH_A_VISIT = 0.01
_UNTIL_THEN = (
    f" Keep, drain or evict it until then? Ask, with your own time in place of {REPAIR_IN}:"
)
_COLOURS = "Red cost time. Amber is still faulty, or not cleared. Grey had no measurable cost."


def brief_of(explained: Explained, price: Price | None, zone: tzinfo | None) -> Brief:
    run, found = explained.run, explained.findings
    clock, incident = Clock(run.scenario.start, seconds(run.end_ps), zone), Incident(explained)
    words = _Words(explained, clock, price)
    shading = " Costs and colours are of the shaded time alone." * bool(found["at"])
    colours = Text(_COLOURS * bool(explained.occurrences) + shading, is_caption=True)
    measured = found.get("measured")
    return Brief(
        f"What happened to {run.scenario.name}",
        f"{subject_of(run.scenario)}. {clock.span(0, seconds(run.end_ps))}.",
        words.tone(),
        (words.loss(), words.cause()),
        list(words.actions(explained.folder)) or [Action("Nothing needs repair.")],
        [
            Section("When", [Text(describe_steps(found)), colours, incident.timeline(clock)]),
            Section("Where", [incident.fabric_map()]),
            Section("What each fault cost", [Text(found["verdict"]), words.repairs()]),
            Section("Still faulty at the end", [words.still_down()]),
            Section("Failures of the job", [words.failures()]),
            Section("Slow stretches that no logged fault explains", [words.unexplained()]),
        ],
        trust_of([run.scenario], words.noise()) | words.method() | price_note(price),
        found["notes"] + (measured["notes"] if measured else []),
    )


class _Words:
    def __init__(self, explained: Explained, clock: Clock, price: Price | None) -> None:
        self._explained, self._found, self._clock = explained, explained.findings, clock
        self._lost: dict[str, float] = self._found["lost_gpu_hours"]
        self._measured: Findings = self._found.get("measured", {})
        self._beyond_log: float = self._measured.get("unexplained_gpu_hours", 0.0)
        self._cost = cost_writer(price, [self._lost["total"], self._beyond_log])
        self._then = " in the time in question" * bool(self._found["at"])
        self._firsts_s = {
            each.target: seconds(explained.suspects[each].since_ps)
            for each in explained.occurrences
        }

    def tone(self) -> Tone:
        if self._lost["total"] or self._found["failures"] or self._beyond_log:
            return "bad"
        return "open" if self._found["still_down"] else "good"

    def loss(self) -> str:
        found, run = self._found, self._explained.run
        at, total = found["at"], self._lost["total"]
        lead = "The job"
        if at:
            is_moment = at["end_s"] - at["start_s"] < 1e-9
            when = f"From {self._clock.span(at['start_s'], at['end_s'])}"
            lead = (f"At {self._clock.at(at['start_s'])}" if is_moment else when) + " the job"
        if not total and not found["failures"]:
            return f"{lead} lost no measurable time{' to a logged fault' * bool(self._beyond_log)}."
        text = f"{lead} lost {self._cost(total)}"
        if not at:
            share = total / gpu_hours(run.scenario, run.end_ps)
            text += f", {distinct([share, 1], format_percent)[0]} of its time"
        if failures := len(found["failures"]):
            text += f", and failed {'once' if failures == 1 else f'{failures:,} times'}"
            text += " without coming back" * (not at and run.summary["status"] == "job_failed")
        return text + "."

    def cause(self) -> str:
        found, clauses = self._found, []
        repairs, innocent = found["repairs"], found["network_innocent"]
        if repairs and self._lost["total"]:
            most = repairs[0]["lost_gpu_hours"]
            worst = [each for each in repairs if each["lost_gpu_hours"] >= most * (1 - 1e-9)]
            share = self._share(len(worst) * most)
            names = listed([f"{each['target']} ({', '.join(each['kinds'])})" for each in worst])
            clauses.append(f"{'All' if share == '100%' else share} of that was due to {names}")
        if innocent is False:
            if not all(each["is_network"] for each in repairs) or self._lost["unexplained"]:
                clauses.append(f"the network caused {self._share(self._lost['network'])} in all")
        elif self._beyond_log:
            clauses.append(
                "no logged fault of the network " + ("is to blame" if innocent else "is proven")
            )
        else:
            clauses.append("the network " + ("was innocent" if innocent else "is not cleared"))
        if self._beyond_log:
            clauses.append(f"the measured steps lost {self._cost(self._beyond_log)} more")
        elif broken := len(triage_commands(self._explained.folder, found)):
            clauses.append(f"{counted(broken, 'part is', 'parts are')} still faulty")
        text = "; ".join(clauses) or "The network was to blame"
        return f"{text[0].upper()}{text[1:]}."

    def _share(self, hours: float) -> str:
        return distinct([hours / (self._lost["total"] or 1), 1], format_percent)[0]

    def actions(self, folder: Path) -> Iterator[Action]:
        found, commands = self._found, triage_commands(folder, self._found)
        repairs = {each["target"]: each for each in found["repairs"]}
        entries = {each["target"]: each for each in reversed(found["still_down"])}
        broken = [
            *(t for t in repairs if t in commands),
            *(t for t in commands if t not in repairs),
        ]
        for place, target in enumerate(broken[:_MOST_ACTIONS]):
            text = f"Repair {target}, which has been faulty since {self._since(entries[target])}"
            if target in repairs:
                text += f" and cost {self._cost(repairs[target]['lost_gpu_hours'])}{self._then}"
            yield Action(f"{text}.{_UNTIL_THEN * (not place)}", commands[target])
        if (more := len(broken) - _MOST_ACTIONS) > 0:
            yield Action(f"Repair the {counted(more, 'other faulty part')}, listed below.")
        least = _SHARE_WORTH_A_VISIT * self._lost["total"]
        past = [r for t, r in repairs.items() if t not in entries and r["lost_gpu_hours"] >= least]
        for each in past[:_MOST_ACTIONS]:
            target, first = each["target"], self._clock.at(self._firsts_s[each["target"]])
            lead = "Repair" if target in self._replaced() else "Inspect"
            ending = "A spare took its place" if lead == "Repair" else "It has recovered since"
            when = (
                f"at {first}" if each["strikes"] == 1 else f"{each['strikes']:,} times from {first}"
            )
            cost = self._cost(each["lost_gpu_hours"]) + self._then
            text = f"{lead} {target}, which had a fault {when} and cost {cost}."
            if each["strikes"] > 1 and lead == "Inspect":
                yield Action(
                    f"{text} If it goes on, price the choices:", triage_command(folder, target)
                )
            else:
                yield Action(f"{text} {ending}.")
        if self._beyond_log:
            yield Action("Look for a cause that the log lacks, in the slow stretches listed below.")
        if found["not_cleared"]:
            yield Action(f"Do not rule out {listed(found['not_cleared'])}: the replays could not.")
        elif self._lost["unexplained"]:
            untraced = self._cost(self._lost["unexplained"])
            yield Action(f"Look beyond the logged faults for the {untraced} that none explains.")
        if entries:
            yield Action("See which next failure would now hurt most:", risk_command(folder))

    def _replaced(self) -> set[str]:
        restarts_ps = {e.time_ps for e in self._explained.run.events if e.event == "restart"}
        return {each.target for each in self._explained.occurrences if each.end_ps in restarts_ps}

    def _since(self, entry: Findings) -> str:
        return "before the run" if entry["before_run"] else self._clock.at(entry["since_s"])

    def repairs(self) -> Table:
        rows = [
            (
                each["target"],
                ", ".join(each["kinds"]),
                self._cost(each["lost_gpu_hours"]),
                self._clock.at(self._firsts_s[each["target"]]),
                f"{each['slow_steps']:,}",
                each["failures"],
            )
            for each in self._found["repairs"]
        ]
        return Table(("Part", "Fault", "Cost", "First", "Slow steps", "Failures"), rows)

    def still_down(self) -> Table:
        rows = [(e["target"], e["kind"], self._since(e)) for e in self._found["still_down"]]
        return Table(("Part", "Fault", "Since"), rows)

    def failures(self) -> Table:
        rows = [
            (self._clock.at(each["time_s"]), self._cost(each["lost_gpu_hours"]), blamed(each))
            for each in self._found["failures"]
        ]
        return Table(("Time", "Cost", "Cause"), rows)

    def unexplained(self) -> Table:
        stretches = sorted(self._measured.get("unexplained", ()), key=lambda e: -e["gpu_hours"])
        rows = [
            (
                self._clock.at(each["start_s"]),
                format_seconds(each["end_s"] - each["start_s"]),
                *distinct((each["measured_s"], each["twin_s"]), format_seconds),
                self._cost(each["gpu_hours"]),
            )
            for each in stretches
        ]
        return Table(("From", "For", "Measured step", "Twin's step", "Cost"), rows)

    def noise(self) -> str:
        noise_s = self._found["steps"]["noise_s"]
        text = "None, since this is one run against the same run without faults."
        return text + (
            f" Chance moves a step by {format_seconds(noise_s)}; only losses well beyond it count."
        ) * bool(noise_s)

    def method(self) -> dict[str, str]:
        lines = {}
        if replays := self._found["replays"]:
            lines["Causes"] = f"From {counted(replays, 'replay')} with only some of the faults."
        lines["Your steps"] = "Not compared with the twin's. `--measured FILE` does that."
        if self._measured:
            lines["Your steps"] = "No measured point could be compared."
        if points := self._measured.get("points"):
            lines["Your steps"] = (
                f"The twin is off by {self._measured['mean_absolute_error']:.2%} on average, over "
                f"{counted(points, 'measured point')}."
            )
        return lines
