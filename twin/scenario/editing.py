"""A user's scenario file, to be written again with its comments and its layout."""

import io
import os
from glob import escape
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from twin.errors import ScenarioError
from twin.io.text import decode, read_bytes
from twin.scenario.catalog import find_scenario

_PATH_KEYS = ("file", "trace", "trace_sizes", "model", "rank_map")


class ScenarioFile:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._path = find_scenario(source)
        self._yaml = YAML()
        self._yaml.indent(mapping=2, sequence=4, offset=2)
        self._yaml.width, self._yaml.preserve_quotes = 2**30, True
        self.read(decode(read_bytes(self._path), str(self._path)).replace("\xa0", " "))

    def read(self, text: str) -> None:
        try:
            self.data: Any = self._yaml.load(text)
        except (YAMLError, ValueError) as error:
            raise ScenarioError(f"{self._path}: cannot be rewritten: {error}") from None

    def text(self) -> str:
        stream = io.StringIO()
        self._yaml.dump(self.data, stream)
        return stream.getvalue()

    def move_to(self, folder: Path) -> None:
        """Makes the paths that it names lead from that folder."""
        self._move_paths(self.data, folder, set())

    def _move_paths(self, holder: Any, folder: Path, done: set[int]) -> None:
        if id(holder) in done or not isinstance(holder, dict | list):
            return
        done.add(id(holder))
        items = holder.non_merged_items() if isinstance(holder, CommentedMap) else enumerate(holder)
        for key, value in list(items):
            if key in _PATH_KEYS and isinstance(value, str):
                holder[key] = self._moved(value, folder)
            elif key != "names":
                self._move_paths(value, folder, done)

    def _moved(self, name: str, folder: Path) -> str:
        """A path as seen from `folder`. A preset's name stays, and a trace's may be a prefix."""
        path = self._path.parent / name
        exists = path.exists() or any(path.parent.glob(escape(path.name) + ".*"))
        if (
            not exists
            or Path(name).is_absolute()
            or self._path.parent.resolve() == folder.resolve()
        ):
            return name
        return os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
