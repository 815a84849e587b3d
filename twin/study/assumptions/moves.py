"""The assumed constants of a scenario, and the scenario with some at an end of their range."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from twin.scenario import Scenario, ScenarioError
from twin.scenario.constants import CONSTANTS, Assumed, End, Need
from twin.scenario.model import SettingsModel, fields_by_key, notation_of
from twin.scenario.notation import Reading
from twin.scenario.saving import entries_of
from twin.study.assumptions.needs import OF_THE_JOB
from twin.study.batch.runs import FinishedRun


class Use(NamedTuple):
    """A constant in one transport's NICs and switches: MRC's timeout is not UET's."""

    constant: Assumed
    transport: str | None
    """None for a constant that is the same whatever the transport."""

    def __str__(self) -> str:
        return f"{self.transport}'s " * bool(self.transport) + self.constant.key

    def towards(self, is_better: bool) -> "Move":
        return Move(self, "low" if (self.constant.better == "low") == is_better else "high")


class Move(NamedTuple):
    use: Use
    end: End

    @property
    def value(self) -> str:
        return str(getattr(self.use.constant, self.end))

    def __str__(self) -> str:
        return f"{self.use} at {self.value}" + " its default" * self.value.endswith("x")


Moves = tuple[Move, ...]


def label_of(moves: Sequence[Move]) -> str:
    more = f" and {len(moves) - 1} more" * (len(moves) > 1)
    return f"{moves[0].use.constant.key} at {moves[0].value}{more}"


def value_at(settings: SettingsModel, constant: Assumed, end: End) -> str | None:
    """An end of the range as a file has it, or None if the settings are at that end already."""
    text, model = constant.end_for(settings, end), type(settings)
    notation = notation_of(fields_by_key(model)[constant.name])
    assert notation
    now = getattr(settings, constant.attribute_of(model) or "")
    return None if notation.read(text, Reading()) == now else text


@dataclass(frozen=True)
class Movable:
    """A scenario that can be loaded again, so that derived defaults follow a moved constant."""

    scenario: Scenario
    written: Mapping[str, Any]
    """Its sections as the user gave them."""
    reload: Callable[[Mapping[str, object]], Scenario]

    @cached_property
    def defaults(self) -> dict[Use, str]:
        """The assumed constants that its settings have, each with its value."""
        kind, found = self.scenario.transport.kind, {}
        for each in CONSTANTS:
            if isinstance(each, Assumed) and each.holds_under(kind):
                settings = getattr(self.scenario, each.section)
                if settings and (value := entries_of(settings).get(each.name)) is not None:
                    found[Use(each, None if each.need in OF_THE_JOB else kind)] = str(value)
        return found

    def is_given(self, use: Use) -> bool:
        section = self.written.get(use.constant.section)
        return isinstance(section, Mapping) and section.get(use.constant.name) is not None

    def value(self, move: Move) -> str | None:
        """What a move sets its key to, or None if it changes nothing here."""
        if move.use not in self.defaults or self.is_given(move.use):
            return None
        constant = move.use.constant
        return value_at(getattr(self.scenario, constant.section), constant, move.end)

    def feels(self, move: Move, needs: Container[Need], run: FinishedRun) -> bool:
        """Whether a move could change a run that met those needs. More patience changes nothing
        unless a QP gave up, or has no shorter timer to resend by."""
        need, better = move.use.constant.need, move.use.constant.better
        if need not in needs or self.value(move) is None:
            return False
        if need is Need.SILENCE and move.end == better:
            return bool(run.summary["qp_failures"] or self.scenario.transport.long_timeout_ps)
        return True

    def keys(self, moves: Sequence[Move]) -> dict[str, object]:
        keys: dict[str, object] = {}
        for move in moves:
            section = move.use.constant.section
            if self.written.get(section) is True:  # as in `clustermapper: true`
                keys[section] = {}
            keys[move.use.constant.key] = self.value(move)
        return keys

    def moved(self, moves: Sequence[Move]) -> tuple[Scenario, dict[Move, str]]:
        """The scenario after the moves, but for those that its other keys refuse, which come with
        the reason."""
        try:
            return self.reload(self.keys(moves)), {}
        except ScenarioError:
            scenario, kept, refused = self.scenario, list[Move](), {}
        for move in moves:
            try:
                scenario = self.reload(self.keys([*kept, move]))
                kept.append(move)
            except ScenarioError as refusal:
                refused[move] = str(refusal).splitlines()[0].removeprefix("--set ")
        return scenario, refused
