"""JSON for the readers that share it, and tolerant steps through it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from twin.io.files import InputFile

_SPACE = re.compile(r"(?:\s++|(?:#|//|```)[^\n]*+)*+")
"""What may stand between values: comments and Markdown's fences too."""


def is_json(file: InputFile) -> bool:
    return re.match(_SPACE.pattern + r'(\{\s*["}]|\[\s*[\[{\]])', file.head) is not None


def documents(file: InputFile) -> list[Any]:
    """The file's JSON values, which may follow one another."""
    text, found, position = file.text(), [], 0
    with file.parsing_json():
        while (gap := _SPACE.match(text, position)) and gap.end() < len(text):
            value, position = json.JSONDecoder().raw_decode(text, gap.end())
            found.append(value)
    return found


def each(value: Any) -> Iterator[dict[str, Any]]:
    """The objects of a list. Many tools print a list of one as just that object."""
    return (item for item in (value if isinstance(value, list) else [value]) if type(item) is dict)


def at(value: Any, *keys: str) -> Any:
    """The value under these keys, taking the first of any list on the way, or None."""
    for key in keys:
        value = value[0] if isinstance(value, list) and value else value
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *keys: str) -> str:
    found = at(value, *keys)
    return str(found).strip().strip('"') if isinstance(found, str | int) else ""
