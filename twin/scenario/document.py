"""A scenario as plain data, with the place where each value was written."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from ruamel.yaml.error import MarkedYAMLError, YAMLError

from twin.errors import ScenarioError
from twin.io.text import decode, read_bytes
from twin.scenario.notation import shown
from twin.scenario.problems import Key, Problems, dotted
from twin.scenario.yaml_nodes import MAPPING, SEQUENCE, TAG, Composer, YamlNode

# Text pasted from a web page has no-break spaces where YAML needs plain ones.
_LAYOUT = re.compile(r"^[ \xa0-]+|[:,][ \xa0]+", re.MULTILINE)
_SCENARIO = "a scenario, which is a YAML mapping with fabric and workload"
_MAX_DEPTH = 20
_MAX_ALIASED_VALUES = 10**6
_CHARACTERS_PER_VALUE = 16
"""A long text counts as many values, since each copy of it is read."""
_AS_WRITTEN = (TAG + "str", TAG + "timestamp")
_EITHER = (("steps", "duration"), ("list", "file"), ("nodes", "rank_map"))
_ALTERNATIVES = dict(_EITHER) | {second: first for first, second in _EITHER}
_ALTERNATIVES["gpu"] = "step_time"  # A step that was measured on one GPU says nothing of another.
_ALTERNATIVES |= {"trace": "trace_sizes", "trace_rate": "trace_sizes", "trace_sizes": "trace_rate"}


def plain_data(value: object) -> Any:
    """A copy of Python values in the types that a file gives."""
    seen: dict[int, object] = {}
    budget = _MAX_ALIASED_VALUES

    def copy(value: object, depth: int) -> Any:
        nonlocal budget
        if isinstance(value, Mapping | list | tuple | range):
            if id(value) in seen or isinstance(value, range):
                budget -= len(value[: budget + 1] if isinstance(value, range) else value)
            seen[id(value)] = value
            if depth > _MAX_DEPTH or budget < 0:
                raise ScenarioError("a value nests too deeply, or repeats without end")
        if isinstance(value, Mapping):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [copy(item, depth + 1) for item in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Integral) and not isinstance(value, bool):
            return int(value)
        return value

    return copy(value, 0)


class Parser:
    """Builds plain data from YAML, noting each value's line. An empty value becomes ""."""

    def __init__(self, name: str, numbered: bool) -> None:
        self.lines: dict[Key, int] = {}
        self.duplicates: list[tuple[Key, str]] = []
        self._name = name
        self._numbered = numbered
        self._composer = Composer()
        self._budget = _MAX_ALIASED_VALUES

    def parse(self, text: str) -> Any:
        self._budget += len(text)
        if "\xa0" in text:
            text = _LAYOUT.sub(lambda match: match[0].replace("\xa0", " "), text)
        try:
            root = self._composer.compose(text)
        except MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except (YAMLError, AssertionError) as error:
            raise self._error(None, f"is not valid YAML: {str(error).splitlines()[0]}") from None
        return "" if root is None else self._build(root, ())

    def _error(self, line: int | None, message: str) -> ScenarioError:
        place = f"{self._name}:{line + 1}" if self._numbered and line is not None else self._name
        return ScenarioError(f"{place}: {message}")

    def _syntax_error(self, error: MarkedYAMLError, text: str) -> ScenarioError:
        line = (error.problem_mark or error.context_mark).line
        message = f"is not valid YAML: {error.problem}"
        if error.context and error.context_mark and error.context_mark.line != line:
            message += f", {error.context} from line {error.context_mark.line + 1}"
        culprit = "".join(text.split("\n")[line : line + 1])
        if "\t" in culprit:
            message += "; use spaces, not tabs"
        elif hostlist := re.search(r"(?<![\w\"'])[\w.:/-]+\[[0-9,-]+\]", culprit):
            message += f"; within braces or brackets, put a name like {hostlist[0]} in quotes"
        elif culprit.startswith("```"):
            message += "; remove the Markdown fence"
        return self._error(line, message)

    def _spend(self, values: int, depth: int, line: int) -> None:
        self._budget -= values
        if depth > _MAX_DEPTH or self._budget < 0:
            raise self._error(line, "nests too deeply, or its aliases repeat without end")

    def _build(self, node: YamlNode, key: Key) -> Any:
        tag, value, line = node
        self.lines.setdefault(key, line + 1)
        self._spend(1 + len(value) // _CHARACTERS_PER_VALUE, len(key), line)
        if tag is MAPPING:
            return self._mapping(node, key)
        if tag is SEQUENCE:
            return [self._build(item, (*key, index)) for index, item in enumerate(value)]
        if value == "" or tag in _AS_WRITTEN:
            return value
        try:
            return self._composer.construct(node)
        except (YAMLError, ValueError, KeyError):
            raise self._error(line, f"cannot read {value[:40]!r}; put it in quotes") from None

    def _mapping(self, node: YamlNode, key: Key, depth: int = 0) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged: list[YamlNode] = []
        for (tag, name, line), value in zip(node.value[::2], node.value[1::2], strict=True):
            if not isinstance(name, str):
                raise self._error(line, "a key must be a single word")
            if tag == TAG + "merge":
                merged += value.value if value.tag is SEQUENCE else [value]
                continue
            here = (*key, name)
            if name in entries:
                self.duplicates.append((here, f"is given twice, first on line {self.lines[here]}"))
            self.lines[here] = line + 1
            entries[name] = self._build(value, here)
        return self._merge(entries, merged, key, depth) if merged else entries

    def _merge(
        self, own: dict[str, Any], sources: list[YamlNode], key: Key, depth: int
    ) -> dict[str, Any]:
        """Applies `<<`: a mapping's own value wins, and then that of the earliest source."""
        layers, lines = [own], {name: self.lines[(*key, name)] for name in own}
        for source in sources:
            if source.tag is not MAPPING:
                raise self._error(source.line, "`<<` takes another mapping")
            self._spend(1, depth, source.line)
            layers.append(self._mapping(source, key, depth + 1))
            for name in layers[-1]:
                lines.setdefault(name, self.lines[(*key, name)])
        self.lines |= {(*key, name): line for name, line in lines.items()}
        return {name: value for layer in reversed(layers) for name, value in layer.items()}


@dataclass
class Document:
    data: dict[str, Any]
    path: Path | None = None
    _lines: dict[Key, int] = field(default_factory=dict)
    _options: dict[Key, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.problems = Problems(self._place)

    @classmethod
    def read(cls, path: Path, noun: str = _SCENARIO) -> "Document":
        parser = Parser(str(path), numbered=True)
        data = parser.parse(decode(read_bytes(path), str(path)))
        if not isinstance(data, dict):
            raise ScenarioError(f"{path}:1: is not {noun}")
        document = cls(data, path, parser.lines)
        for key, message in parser.duplicates:
            document.problems.add(key, message)
        return document

    def _option(self, key: Key) -> str | None:
        prefixes = (key[:length] for length in range(len(key), 0, -1))
        return next((self._options[each] for each in prefixes if each in self._options), None)

    def _place(self, key: Key) -> tuple[str, int]:
        if option := self._option(key):
            return f"--set {option}", 0
        if self.path is None:
            return "", 0
        while key not in self._lines:
            key = key[:-1]
        return f"{self.path}:{self._lines[key]}", self._lines[key]

    def find_file(self, key: Key, name: str) -> Path:
        """Finds a file beside the scenario or, if `--set` names it, in the working directory."""
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for unknown users)
        beside = self.path.parent / path if self.path else path
        return path if self._option(key) and not os.path.exists(beside) else beside  # noqa: PTH110

    def override(self, option: str, value: object) -> None:
        """Sets the value at a dotted key. A string is read as YAML."""
        if isinstance(value, str):
            parser = Parser(f"--set {option}", numbered=False)
            value = parser.parse(value)
            if parser.duplicates:
                raise ScenarioError(f"--set {option}: has {dotted(parser.duplicates[0][0])} twice")
        parts = re.sub(r"\[([0-9]+)\]", r".\1", option).split(".")
        if parts[0] == "names":  # a host's name may have dots
            parts = option.split(".", 1)
        if not all(parts):
            raise ScenarioError(f"--set {option}: the key must be like fabric.gpus or faults.0.at")

        holder: Any = self.data
        key: Key = ()
        for part, following in zip(parts, [*parts[1:], None], strict=True):
            slot = self._slot(holder, key, part, option)
            key = (*key, slot)
            if following is not None:
                if holder[slot] is None or holder[slot] == "":
                    holder[slot] = [] if following.isdecimal() and key != ("names",) else {}
                    self._options[key] = option
                holder = holder[slot]
        holder[key[-1]] = plain_data(value)
        self._options = {old: by for old, by in self._options.items() if old[: len(key)] != key}
        self._options[key] = option
        # A duration from the command line takes the place of the file's steps, and so on.
        other = _ALTERNATIVES.get(parts[-1])
        if other and key[0] == "workload" and value is not None:
            replaced = (*key[:-1], other)
            if self._options.get(replaced) != dotted(replaced):
                holder.pop(other, None)

    @staticmethod
    def _slot(holder: Any, key: Key, part: str, option: str) -> str | int:
        """Makes sure that the holder has this part. A list grows by one item at a time."""
        if isinstance(holder, dict):
            holder.setdefault(part, None)
            return part
        if not isinstance(holder, list):
            raise ScenarioError(f"--set {option}: {dotted(key)} is {shown(holder)}, with no keys")
        if not part.isdecimal() or int(part) > len(holder):
            existing = f"0 to {len(holder) - 1}, or " if holder else ""
            raise ScenarioError(
                f"--set {option}: {dotted(key)} is a list, so a number comes next: "
                f"{existing}{len(holder)} to add an item"
            )
        if int(part) == len(holder):
            holder.append(None)
        return int(part)
