"""Holds the GPU that a file names against the scenario's."""

import re

from workloads.training.gpus import Gpu

_MODEL = re.compile(r"\b[A-Z]{1,2}\d{2,3}X?\b")


def other_gpu(source: str, name: str | None, gpu: Gpu | None) -> str | None:
    """A note if a driver's name has a model, such as H100, that is not the scenario's."""
    theirs = _MODEL.findall((name or "").upper())
    if not (name and gpu and theirs) or theirs[0] in _MODEL.findall(gpu.title.upper()):
        return None
    return f"{source} ran on {name[:60]}, and the scenario has {gpu.title}."
