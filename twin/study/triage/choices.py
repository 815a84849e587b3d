"""The ways to keep, drain or evict a part, each with its price, or why there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from twin.scenario import Fault
from twin.scenario.fault_kinds import DownFault, DrainFault
from twin.study.batch.estimator import Cost, CostEstimate
from twin.study.goodput.rates import Rate
from twin.study.risk.fatal import FatalSet, fatal_set
from twin.study.risk.flaps import depended_on, is_fatal
from twin.study.triage.condition import Condition, Recurrence
from twin.study.triage.part import Part
from twin.study.triage.prices import NOTHING, Running, Way, evicting, standing_still
from twin.study.triage.restarts import Checkpoints, Hazard, hazards_of, share_lost_to_kills
from twin.study.triage.states import Meter, with_faults
from twin.study.whatif.today import Today, after_eviction, relocated, some, with_ranks
from twin.units import seconds

NO_CHECKPOINTS = (
    "the scenario's job takes no checkpoints; give workload.checkpoint_every and "
    "workload.restart_takes to price it"
)
_CUT_OFF = ("down", "deny", "blackhole")


class Impossible(Exception):
    """A choice cannot be made, for the reason given."""


class Choices:
    def __init__(
        self,
        part: Part,
        condition: Condition,
        today: Today,
        meter: Meter,
        rates: Mapping[str, Rate],
        checkpoints: Checkpoints | None,
    ) -> None:
        """`today` is the cluster with nothing wrong with the part."""
        sound, self._flapping = today.scenario, today.flapping
        self._part, self._condition, self._sound, self._meter = part, condition, sound, meter
        self._rates, self._checkpoints = rates, checkpoints
        self._with_lasting = with_faults(sound, condition.lasting)
        self._drain: Way | None = None
        self.notes: list[str] = []

    @cached_property
    def _fatal_anyway(self) -> FatalSet:
        return fatal_set(self._sound)

    def _newly_fatal(self, faults: Sequence[Fault]) -> FatalSet | None:
        if not any(fault.effect in _CUT_OFF for fault in faults):
            return None
        return fatal_set(with_faults(self._sound, faults)) - self._fatal_anyway

    def _hazards(self, fatal: FatalSet | None, duty: float = 1.0) -> list[Hazard]:
        return list(hazards_of(fatal, self._rates, self._with_lasting, duty)) if fatal else []

    def _brief_hazards(self, fatal: FatalSet | None, duty: float = 1.0) -> list[Hazard]:
        """The job can restart at once, since a flap ends and a drain can be taken back."""
        return [each._replace(waited_for=0.0) for each in self._hazards(fatal, duty)]

    @cached_property
    def _kept(self) -> Running | None:
        """How the job runs with the part as it is, or None if it cannot."""
        lasting, steps = self._condition.lasting, NOTHING
        if lasting:
            steps, failure, harm = self._meter.steady(self._with_lasting.faults, "keep")
            if failure:
                self.notes.append(f"The job cannot run with it. {failure}")
                return None
            self.notes += [f"Keeping it harms another job, which is not priced. {harm}"] * bool(
                harm
            )
        fatal = self._newly_fatal(lasting)
        state = Running(steps, (), self._hazards(fatal), self._checkpoints)
        state = self._with_other_flaps(state, [f for f in lasting if f.effect in _CUT_OFF], "Kept")
        for recurrence in self._condition.recurring:
            state = self._with_recurrence(state, recurrence, fatal)
        return state

    def _with_other_flaps(self, state: Running, gone: Sequence[Fault], how: str) -> Running:
        """Without the part, the job may depend on another that flaps."""
        down = [DownFault.model_construct(target=fault.target) for fault in gone]
        flaps, hazards = [*state.flaps], [*state.hazards]
        for each in depended_on(self._sound, self._flapping, down):
            if kills := is_fatal(each, self._sound):
                hazards.append(Hazard(f"a flap of {each.name}", 1, 1 / seconds(each.every_ps)))
            else:
                flaps.append(CostEstimate((Cost.losing(each.duty),)))
            effect = "kill" if kills else "stall"
            self.notes.append(f"{each.describe()}. {how}, this part lets that {effect} the job.")
        return replace(state, flaps=flaps, hazards=hazards)

    def _with_recurrence(
        self, state: Running, recurrence: Recurrence, fatal: FatalSet | None
    ) -> Running:
        found, kills = self._meter.recurring(self._with_lasting.faults, recurrence)
        flaps, hazards = [*state.flaps, found], [*state.hazards]
        meanwhile = self._newly_fatal([*self._condition.lasting, *recurrence.faults])
        if meanwhile and not meanwhile.fails_today:
            hazards += self._brief_hazards(
                meanwhile - fatal if fatal else meanwhile, recurrence.duty
            )
        if kills:
            self.notes.append(f"{kills.chance:.0%} of its flaps kill the job. {kills.failure}")
            if self._checkpoints:
                share = share_lost_to_kills(recurrence, *kills[:2], self._checkpoints)
                flaps.append(CostEstimate((Cost.losing(share),)))
            else:
                hazards.append(Hazard("its own flaps", 1, kills.chance * recurrence.per_s))
        return replace(state, flaps=flaps, hazards=hazards)

    def keep(self) -> list[Way]:
        if state := self._kept:
            return [Way("leave it as it is", state.losses, state)]
        return [standing_still("let the job wait for the repair", self._checkpoints)]

    def _drained(self) -> tuple[str, ...]:
        """The part, or those ports of a host or a GPU that are at fault."""
        part = self._part
        if not any(each.computes for each in part.selections):
            fault = DrainFault.model_construct(target=(part.name,))
            latest = max(part.faults, key=lambda each: each.at_ps or 0, default=fault)
            (placed,) = relocated(part.rest, [fault.model_copy(update={"at_ps": latest.at_ps})])
            if placed is None:
                raise Impossible("its host has been replaced")
            return placed.target
        targets = dict.fromkeys(name for each in self._condition.faults for name in each.target)
        if ports := [t for t in targets if not any(s.computes for s in part.selected(t))]:
            return tuple(ports)
        raise Impossible("a GPU or a host has no paths that the job can do without")

    def drain(self) -> list[Way]:
        """A port that flaps is also shut, since each change of its carrier costs a remap."""
        targets, condition = self._drained(), self._condition
        dead = {
            selection
            for fault in condition.lasting
            if fault.effect in ("down", "deny")
            for selection in self._part.selected(*fault.target)
        }
        if dead.issuperset(self._part.selected(*targets)):
            raise Impossible("it carries no traffic as it is")
        recurring = [fault for each in condition.recurring for fault in each.faults]
        own = [*condition.lasting, *(fault for fault in recurring if fault.effect != "down")]
        own.append(DrainFault.model_construct(target=targets))
        flapping = [name for fault in recurring if fault.effect == "down" for name in fault.target]
        if any(each.computes for each in self._part.selected(*flapping)):
            raise Impossible("the GPU or the host itself keeps failing")
        shut = DownFault.model_construct(target=targets)
        without = self._newly_fatal([*own, shut])
        if without and without.fails_today:
            raise Impossible("the job cannot run without it")
        faults, how = [*self._sound.faults, *own], f"deny the paths through {some(targets)}"
        if flapping:
            shut = DownFault.model_construct(target=tuple(dict.fromkeys(flapping)))
            steps, failure, harm = self._meter.from_now(faults, shut, "drain")
            how += ", and then shut it so that it stops flapping"
        else:
            steps, failure, harm = self._meter.steady(faults, "drain")
        if failure or harm:
            raise Impossible(f"a job would not get through it. {failure or harm}")
        hazards = self._brief_hazards(self._newly_fatal([*own, *[shut] * bool(flapping)]))
        state = Running(steps, (), hazards, self._checkpoints)
        gone = DownFault.model_construct(target=targets)
        state = self._with_other_flaps(state, [gone], "Drained")
        self._drain = Way(how, state.losses, state)
        return [self._drain]

    def _hosts(self) -> list[str]:
        part, size = self._part, self._sound.fabric.gpus_per_host
        faulty = part.selected(*(name for fault in part.faults for name in fault.target))
        if not all(each.gpus for each in faulty or part.selections):
            raise Impossible("it is no part of a host, so it would stay")
        numbers = sorted({gpu // size for each in faulty or part.selections for gpu in each.gpus})
        hosts = with_ranks(part.rest, [part.rest.own_names.of(f"host{n}") for n in numbers])
        if not hosts:
            raise Impossible("the job does not run on its host")
        return hosts

    def evict(self) -> list[Way]:
        """Ask for `drain` first, since a drain may bridge the time to the next checkpoint."""
        hosts, checkpoints = self._hosts(), self._checkpoints
        if checkpoints is None:
            raise Impossible(NO_CHECKPOINTS)
        if (evicted := after_eviction(self._part.rest, hosts)) is None:
            raise Impossible(f"too few spares are left for {some(hosts)}")
        after = Running()
        if evicted.faults != self._sound.faults:
            steps, failure, _ = self._meter.steady(evicted.faults, "evict")
            if failure:
                raise Impossible(f"the job would fail on the spare too. {failure}")
            after = Running(steps)
        how, before = f"restart with a spare for {some(hosts)}", self._kept
        ways = [evicting(f"{how} now", 0.0, before, after, checkpoints)]
        wait_s = max(checkpoints.until_next_s, self._meter.step_s / 2)
        how += " just after the next checkpoint"
        if before:
            ways.append(evicting(how, wait_s, before, after, checkpoints))
        if drain := self._drain:
            how += ", and drain it until then"
            ways.append(evicting(how, wait_s, drain.state, after, checkpoints))
        return ways
