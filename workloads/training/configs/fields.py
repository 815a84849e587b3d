"""A config's fields, with a record of those that were read."""

import json
import re
from collections.abc import Mapping
from typing import Any

LARGEST = 2**24
_SIZES = re.compile(
    r"(_dim|_rank|_heads|_width|_size|_layers|_blocks|_loops|_passes|_cycles)$"
    r"|expert|moe_|mamba|ssm|conv|ngram|loop|recurren|hybrid|share|lowrank"
)
_HARMLESS = re.compile(
    r"window|chunk|batch|rotary|rope|position|mtp|nextn|predict|token_id|_token$|pad|limit|cache"
    r"|vision|visual|image|img|video|audio|patch|^mm_|projector|classifier|^ep_size|^tp_size|parallel"
    r"|no_repeat|block_size|^index_|_index$|capacity|loss|jitter|scal|norm|time_step|hash_layers|unpadded"
)
"""Names that look like sizes, and are not those of the decoder's weights."""


def _shown(value: object) -> str:
    return json.dumps(value)[:40]


class Fields:
    """The fields of a nested section are named like `ffn_config.moe_top_k`. Each method takes the
    spellings of one field, and reads the first that is there."""

    def __init__(self, given: Mapping[str, Any], implied: Mapping[str, Any]) -> None:
        self.given = {name: value for name, value in _flat(given).items() if value is not None}
        self._all = {**implied, **self.given}
        self._read: set[str] = set()

    def find(self, *names: str) -> str | None:
        """The spelling that is there. One that is given goes before one that the class implies."""
        self._read.update(names)
        return next(
            (name for each in (self.given, self._all) for name in names if name in each), None
        )

    def value(self, *names: str) -> Any:
        return self._all.get(self.find(*names) or "")

    def number(self, *names: str, default: int | None = None, most: int = LARGEST) -> int:
        """A list counts as a number if that is all it holds."""
        if (name := self.find(*names)) is None:
            if default is None:
                raise ValueError(f"lacks {names[0]}")
            return default
        value = self._all[name]
        if isinstance(value, list) and value and value.count(value[0]) == len(value):
            value = value[0]
        return whole(name, value, 0 if default == 0 else 1, most)

    def each(self, layers: int, *names: str, default: int | None = None) -> list[int]:
        """A number for each layer."""
        if (name := self.find(*names)) and isinstance(self._all[name], list) and self._all[name]:
            return [whole(name, each, 0, LARGEST) for each in self.by_layer(layers, name)]
        return [self.number(*names, default=default)] * layers

    def flag(self, *names: str, default: bool = False) -> bool:
        value = self.value(*names)
        if value not in (None, True, False):
            raise ValueError(f"{self.find(*names)} must be true or false, not {_shown(value)}")
        return default if value is None else bool(value)

    def listed(self, *names: str) -> list[Any]:
        if not isinstance(value := self.value(*names) or [], list):
            raise ValueError(f"{self.find(*names)} must be a list, not {_shown(value)}")
        return value

    def by_layer(self, layers: int, *names: str) -> list[Any]:
        """An entry for each layer, or none. Entries beyond those are of prediction layers."""
        if 0 < len(values := self.listed(*names)) < layers:
            raise ValueError(f"{self.find(*names)} has {len(values)} entries for {layers} layers")
        return values[:layers]

    def unread(self) -> list[str]:
        return [name for name in self.given if name not in self._read]

    def unread_sizes(self) -> list[str]:
        """The fields that were not read, though they seem to size some weights."""
        return [
            name
            for name in self.unread()
            if _SIZES.search(name) and not _HARMLESS.search(name) and _is_count(self.given[name])
        ]


def whole(name: str, value: Any, least: int, most: int) -> int:
    if type(value) not in (int, float) or not least <= value <= most or value % 1:
        raise ValueError(
            f"{name} must be a whole number from {least} to {most}, not {_shown(value)}"
        )
    return int(value)


def _is_count(value: object) -> bool:
    return any(
        type(each) is int and each > 0 for each in (value if isinstance(value, list) else [value])
    )


def _flat(entries: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in entries.items():
        if isinstance(value, dict) and re.search("attn|attention|ffn|moe|ssm|mamba|ngram", name):
            flat |= {f"{name}.{inner}": each for inner, each in value.items()}
        else:
            flat[name] = value
    return flat
