"""The designs that a search may try, and their spelling as rows of whole numbers."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic.fields import FieldInfo

from twin.scenario.document import Document
from twin.scenario.fabric.kinds import FABRICS
from twin.scenario.model import as_list, as_mapping, notation_of
from twin.scenario.notation import Reading
from twin.scenario.problems import Key, Problems, advice
from twin.scenario.transport.kinds import TRANSPORTS

SHIPPED = Path(__file__).with_name("space.yaml")
FABRIC_PREFIX = "fabric."
"""Queues go with the transport, so a transport's entry may set the fabric's keys."""
TIMES_DEFAULT = re.compile(r"([0-9]+\.?[0-9]*)x")
_SECTIONS = ("fabrics", "transports")
_FIXED = ("gpus", "system", "gpus_per_node", "gpus_per_host", "link_rate", "file")

Family = Mapping[str, Sequence[Any]]
"""The values that each key may take."""
Genes = Sequence[int]


class Design(NamedTuple):
    fabric: dict[str, Any]
    transport: dict[str, Any]

    @property
    def labels(self) -> tuple[str, str]:
        return _label(self.fabric), _label(self.transport)

    def __str__(self) -> str:
        return " with ".join(self.labels)


def _label(keys: Mapping[str, Any]) -> str:
    given = {key: value for key, value in keys.items() if key != "kind" and value is not None}
    settings = (f"{key.removeprefix(FABRIC_PREFIX)}={value}" for key, value in given.items())
    return " ".join([keys.get("kind", "as written"), *settings])


class Space:
    """Two genes choose the families. Each key of each family has one more, which rests while its
    family is not chosen."""

    def __init__(self, fabrics: Sequence[Family], transports: Sequence[Family]) -> None:
        self._sections = (fabrics, transports)
        self._places: dict[tuple[int, int, str], int] = {}
        self.choices = [len(fabrics), len(transports)]
        """How many values each gene can take."""
        for section, families in enumerate(self._sections):
            for number, family in enumerate(families):
                for key, values in family.items():
                    self._places[section, number, key] = len(self.choices)
                    self.choices.append(len(values))

    def __repr__(self) -> str:
        return repr(self._sections)

    @property
    def size(self) -> int:
        sizes = ((math.prod(map(len, f.values())) for f in section) for section in self._sections)
        return math.prod(map(sum, sizes))

    def active_genes(self, genes: Genes) -> list[int]:
        """The genes that bear on the design."""
        own = (place for (section, n, _), place in self._places.items() if genes[section] == n)
        return [0, 1, *own]

    def design(self, genes: Genes) -> Design:
        def keys(section: int) -> dict[str, Any]:
            number = int(genes[section])
            chosen = {
                key: values[genes[self._places[section, number, key]]]
                for key, values in self._sections[section][number].items()
            }
            return {key: value for key, value in chosen.items() if value is not None}

        return Design(keys(0), keys(1))

    def everything(self) -> Iterator[list[int]]:
        for families in itertools.product(*map(range, self.choices[:2])):
            genes = [*families, *[0] * (len(self.choices) - 2)]
            own = self.active_genes(genes)[2:]
            for values in itertools.product(*(range(self.choices[place]) for place in own)):
                chosen = dict(zip(own, values, strict=True))
                yield [chosen.get(place, gene) for place, gene in enumerate(genes)]


def read_space(path: str | os.PathLike[str] | None = None) -> Space:
    """A section that is left out stays as the scenario has it. Raises ScenarioError."""
    noun = "a search space, which is a YAML mapping with fabrics and transports"
    document = Document.read(SHIPPED if path is None else Path(path), noun)
    problems = document.problems
    for name in document.data.keys() - _SECTIONS:
        problems.add((name,), f"unknown key; {advice(name, _SECTIONS)}")
    fabric_keys = FABRICS.fields
    transport_keys = TRANSPORTS.fields | {
        FABRIC_PREFIX + key: field for key, field in fabric_keys.items()
    }
    fabrics, transports = (
        [
            _family(item, (name, index), known, problems)
            for index, item in enumerate(as_list(document.data.get(name), (name,), problems))
        ]
        for name, known in zip(_SECTIONS, (fabric_keys, transport_keys), strict=True)
    )
    problems.raise_any()
    return Space(fabrics or [{}], transports or [{}])


def _family(item: object, key: Key, known: Mapping[str, FieldInfo], problems: Problems) -> Family:
    family = {}
    for name, value in (as_mapping(item, key, problems) or {}).items():
        family[name] = value if isinstance(value, list) else [value]
        if name not in known:
            problems.add((*key, name), f"unknown key; {advice(name, known)}")
        elif name.removeprefix(FABRIC_PREFIX) in _FIXED:
            problems.add((*key, name), "cannot vary: every design has the scenario's GPUs and NICs")
        elif value in ([], ""):
            problems.add((*key, name), "needs at least one value")
        else:
            try:
                family[name] = [_checked(each, known[name]) for each in family[name]]
            except ValueError as refusal:
                problems.add((*key, name), str(refusal))
    return family


def _checked(value: Any, field: FieldInfo) -> Any:
    """A mistyped value would otherwise only thin out the search. A word gets its usual spelling."""
    notation, is_number = notation_of(field), int in (field.annotation, *get_args(field.annotation))
    if value is None or notation is None or (is_number and TIMES_DEFAULT.fullmatch(str(value))):
        return value
    read = notation.read(value, Reading())
    return read if isinstance(read, str) else value
