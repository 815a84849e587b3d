"""`workload.model`: a preset, a config.json, or a shape that is written in the scenario."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import WithJsonSchema

from twin.errors import ScenarioError
from twin.io.text import decode, read_bytes
from twin.scenario.problems import advice
from twin.units import format_size
from workloads.training.architecture import Architecture
from workloads.training.hugging_face import read_config, read_shape
from workloads.training.presets import MODELS

NAME_OR_SHAPE = WithJsonSchema({"anyOf": [{"type": "string", "minLength": 1}, {"type": "object"}]})
CONFIG_BYTES = 50 * 10**6


@dataclass(frozen=True)
class ModelSource:
    """A preset, or a config.json as it was when the scenario was loaded."""

    name: str = field(compare=False)
    content: bytes | None = field(repr=False)
    architecture: Architecture = field(repr=False)


def read_model_source(name: str, path: Path) -> ModelSource:
    """Reads a preset by its name, or else a config from its file or its folder."""
    if name.lower() in MODELS:
        return ModelSource(name.lower(), None, MODELS[name.lower()])
    if not os.path.exists(path) and path.suffix != ".json":  # noqa: PTH110 (Path's can raise)
        raise ScenarioError(f"{name!r} is neither a preset nor a file; {advice(name, MODELS)}")
    path = path / "config.json" if os.path.isdir(path) else path  # noqa: PTH112
    if os.path.isfile(path) and path.stat().st_size > CONFIG_BYTES:  # noqa: PTH113
        raise ScenarioError(f"{path}: holds more than the limit of {format_size(CONFIG_BYTES)}")
    content = read_bytes(path)
    text = decode(content, str(path))
    try:
        return ModelSource(path.name, content, read_config(text))
    except ValueError as refusal:
        raise ScenarioError(f"{path}: {refusal}") from None


def written_model_source(shape: Mapping[str, object]) -> ModelSource:
    """A run folder keeps the shape as a config.json."""
    try:
        text = json.dumps(shape, indent=2, default=str)
        return ModelSource("shape", text.encode(), read_shape(json.loads(text)))
    except (TypeError, ValueError) as refusal:
        raise ScenarioError(str(refusal)) from None
