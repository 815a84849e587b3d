"""Holds configs against their published sizes: `python -m benchmarks.configs FOLDER`.

docs/models.md has the results. The folder is `model_configs` of ai-dynamo/aiconfigurator. A size is
the `parameter_count` of vllm-project/recipes or, for a model that has no recipe, that in its name.
"""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from workloads.training.hugging_face import read_config

_RECIPES_B = {
    "DeepSeek-(R1|V3)": 671,
    "DeepSeek-V4-Flash": 284,
    "DeepSeek-V4-Pro": 1600,
    r"GLM-5\.2": 743,
    "GLM-5": 744,
    "gpt-oss-20b": 21,
    "Kimi-K2": 1000,
    "Kimi-K3": 2800,
    "Llama-4-Scout": 109,
    "MiMo-V2-Flash": 309,
    "MiniMax-M2": 230,
    "MiniMax-M3": 427,
    "Qwen3-30B-A3B": 30.5,
    "Qwen3-8B": 8.2,
    r"Step-3\.7-Flash": 198,
}
"""In billions, where that is not the size in the name. The first that matches holds."""
_MAKERS_B = {"Llama-4-Maverick": 400, "Mixtral-8x7B": 46.7, "Mixtral-8x22B": 141}
"""From their makers' announcements. Their names give the size of only a part."""
_TOLERANCE = 0.02


def _published(name: str) -> float:
    for pattern, billions in (_RECIPES_B | _MAKERS_B).items():
        if re.search(pattern, name):
            return billions * 1e9
    return float(re.findall(r"-([0-9.]+)[Bb](?![a-z])", name)[0]) * 1e9


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args(arguments).folder.glob("*--*_config.json"))
    paths = [path for path in paths if "quant_config" not in path.name]
    loaded = close = 0
    for path in paths:
        name = path.name.removesuffix("_config.json").partition("--")[2]
        try:
            parameters = read_config(path.read_text()).parameters
        except ValueError as refusal:
            print(f"{name}: {refusal}")
            continue
        error = parameters / _published(name) - 1
        loaded, close = loaded + 1, close + (abs(error) <= _TOLERANCE)
        if abs(error) > _TOLERANCE:
            print(f"{name}: {parameters / 1e9:,.2f}B, which is {error:+.1%}")
    print(f"Of {len(paths)}, {loaded} load, and {close} are within {_TOLERANCE:.0%}.")


if __name__ == "__main__":
    main()
