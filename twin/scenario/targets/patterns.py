"""Name patterns such as `leaf{n}: p0-t0-{n-1}`, in a scenario's `names` and in an import's maps."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from twin.io.device_names import PortId, device_name, port_name

HOST_SUFFIX = " (host)"
"""An import puts this after a name that would otherwise mean something else."""
_FIELD = re.compile(r"\{([^{}]*)\}")
_WILDCARD = re.compile(r"(?i)(\{[a-z]\w*\}|\*+)")
_MOST_WILDCARDS = 8
_NUMBERS_TRIED = 2**18
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def is_pattern(name: str) -> bool:
    return "{" in name and re.search(r"(?i)\{[a-z]\w*\}", name) is not None


def split_name(name: str) -> PortId:
    """Reads `leaf01`, `leaf01:Ethernet8` or `leaf01 Ethernet8`."""
    device, *port = re.split(r"[:\s]+", name.strip(), maxsplit=1)
    return PortId(device_name(device), port_name("".join(port)))


class Pattern:
    def __init__(self, name: str, targets: Sequence[str], origin: str = "names") -> None:
        """Raises ValueError. `origin` is the file and line."""
        self.name, self.targets, self.origin = name, tuple(targets), origin
        port = split_name(name)
        self._is_for_ports = bool(port.name)
        parts = _WILDCARD.split(str(port).lower())
        self._fields = [part[1:-1] for part in parts[1::2] if part[0] == "{"]
        if "{" in "".join(parts[::2]) or len(set(self._fields)) < len(self._fields):
            raise ValueError("each number needs a word of its own in braces, as in leaf{n}")
        if len(parts) // 2 > _MOST_WILDCARDS:
            raise ValueError(f"has more than {_MOST_WILDCARDS} numbers and stars")
        parts[::2] = map(re.escape, parts[::2])
        parts[1::2] = ("([0-9]{1,9})" if part[0] == "{" else ".*" for part in parts[1::2])
        self._regex = re.compile("".join(parts))
        self._fill(dict.fromkeys(self._fields, 1))

    def digits_in(self, port: PortId) -> dict[str, str] | None:
        """Each field's number as a name spells it, if the name matches."""
        match = self._is_for_ports == bool(port.name) and self._regex.fullmatch(str(port).lower())
        return dict(zip(self._fields, match.groups(), strict=True)) if match else None

    def targets_of(self, port: PortId) -> list[str] | None:
        if (digits := self.digits_in(port)) is None:
            return None
        return self._fill({field: int(each) for field, each in digits.items()})

    def name_of(self, target: str, widths: Mapping[str, int]) -> str | None:
        """The one name that stands for just this target, with its numbers padded to `widths`."""
        pieces = _FIELD.split(self.targets[0])
        match = re.fullmatch("([0-9]+)".join(map(re.escape, pieces[::2])), target, re.IGNORECASE)
        if not match or len(self.targets) > 1 or "*" in self.name:
            return None
        numbers: dict[str, int] = {}
        for formula, value in zip(pieces[1::2], match.groups(), strict=True):
            fields = set(re.findall(r"[a-z]\w*", formula.lower()))
            if len(fields) == 1:
                found = np.flatnonzero(_values(formula, field := fields.pop()) == int(value))
                numbers |= {field: int(found[0])} if len(found) == 1 else {}
        if len(numbers) < len(self._fields) or self._fill(numbers)[0].lower() != target.lower():
            return None
        digits = {field: str(n).zfill(widths.get(field, 0)) for field, n in numbers.items()}
        return _FIELD.sub(lambda field: digits[field[1].lower()], self.name)

    def _fill(self, numbers: Mapping[str, int]) -> list[str]:
        return [_FIELD.sub(lambda f: str(_value(f[1], numbers)), each) for each in self.targets]


@lru_cache(maxsize=16)
def _values(formula: str, field: str) -> Any:
    with np.errstate(all="ignore"):
        return _value(formula, {field: np.arange(_NUMBERS_TRIED)})


def _value(formula: str, numbers: Mapping[str, Any]) -> Any:
    def evaluate(node: ast.expr) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](evaluate(node.left), evaluate(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return int(node.value)
        return numbers[node.id if isinstance(node, ast.Name) else ""]

    try:
        return evaluate(ast.parse(formula[:100].strip().lower(), mode="eval").body)
    except (SyntaxError, KeyError, ValueError, ArithmeticError):
        problem = f"{{{formula}}} must be made of the name's own numbers and + - * / %"
        raise ValueError(problem) from None
