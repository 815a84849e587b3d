"""A brief is a study's answer for someone who did not ask: one small file, without scripts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple, Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from twin.errors import writing
from twin.io.atomic import replacing
from twin.scenario import Scenario
from twin.scenario.calibration_status import status_of
from twin.telemetry.wording import describe_fabric

Tone = Literal["good", "bad", "open"]

_FIDELITIES = {
    "packet": "Packet: every packet of the simulated steps was simulated.",
    "hybrid": "Hybrid: a flow model, corrected by packet-level close-ups. It can misjudge step "
    "times under congestion and loss, and the manual's Limits page says by how much.",
}
_TWINS_CODE = re.compile(r"`((?:twin |--|expect)[^`]*)`")
_HYPHENATED = re.compile(r"(?<!\S)(?=\S{1,28}(?!\S))(--\S+|(?=\S*[0-9])\S+-\S+)")


class Block(Protocol):
    """A paragraph, a table or a figure. Its template knows it as `block`."""

    template: ClassVar[str]

    def __bool__(self) -> bool:
        """Whether it has anything to show."""


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
    """The section is left out if its last block is empty, since those before only introduce it."""


class Action(NamedTuple):
    text: str
    command: str = ""


@dataclass(frozen=True)
class Brief:
    title: str
    subject: str
    """The cluster, and the time, that it is about."""
    tone: Tone
    conclusion: tuple[str, str]
    actions: Sequence[Action]
    evidence: Sequence[Section]
    trust: Mapping[str, str]
    notes: Sequence[str] = ()

    def fragment(self) -> str:
        """The brief with its styles, which reach nothing around it, as a notebook needs."""
        return _environment().get_template("brief.html").render(brief=self)

    def write(self, path: Path) -> Path:
        html = _environment().get_template("document.html").render(brief=self)
        with writing(path), replacing(path) as draft:
            draft.write_text(html, encoding="utf-8")
        return path


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."


def subject_of(scenario: Scenario) -> str:
    return f"{scenario.name}: {describe_fabric(scenario)}"


def trust_of(scenarios: Iterable[Scenario], intervals: str) -> dict[str, str]:
    """What every brief says of an answer that rests on these scenarios."""
    all_ = list(scenarios)
    fidelities = dict.fromkeys(_FIDELITIES[each.fidelity] for each in all_)
    return {
        "Calibration": str(status_of(*all_)),
        "Fidelity": " ".join(fidelities),
        "Intervals": intervals,
    }


def _with_code(text: str) -> Markup:
    """Sets the twin's own commands and flags as code. Other backticks may be a user's."""
    parts = enumerate(_TWINS_CODE.split(text))
    return Markup().join(
        Markup("<code>%s</code>") % part if n % 2 else _unbroken(part) for n, part in parts
    )


def _unbroken(text: str) -> Markup:
    """Keeps a line from ending within a name such as p0-t1-3, or within a flag."""
    parts = enumerate(_HYPHENATED.split(text))
    return Markup().join(Markup("<span>%s</span>") % part if n % 2 else part for n, part in parts)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("twin.study.brief"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        with_code=_with_code, unbroken=_unbroken, pc=lambda share: f"{100 * share:.2f}%"
    )
    return environment
