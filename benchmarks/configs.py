"""Holds configs against other counts of their parameters: `python -m benchmarks.configs FILE...`.

docs/models.md has the results. The reference is the language model that transformers builds from
the same file, which needs `pip install torch transformers`, but no weights and no network.

With `--published`, it is the `parameter_count` of vllm-project/recipes or, for a model that has no
recipe, the size in the file's name.
"""

import argparse
import json
import re
from collections.abc import Sequence
from contextlib import suppress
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
_TOLERANCES = 0.004, 0.02
_NOT_OF_THE_DECODER = re.compile("vis(ion|ual)|audio|multi_?modal|mm_proj|mtp|vqmodel|image")


def _published(path: Path) -> float | None:
    for pattern, billions in (_RECIPES_B | _MAKERS_B).items():
        if re.search(pattern, path.name):
            return billions * 1e9
    size = re.search(r"-([0-9.]+)[Bb](?![a-z])", path.name)
    return float(size[1]) * 1e9 if size else None


def _built(path: Path) -> float | None:
    """None where transformers lacks the class, or cannot build it from this file."""
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    entries = json.loads(path.read_text())
    for name in ("quantization_config", "auto_map"):
        entries.pop(name, None)
    causal, multimodal = transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText
    for builder, is_whole in ((causal, True), (multimodal, True), (causal, False)):
        with suppress(Exception), torch.device("meta"):
            config = transformers.CONFIG_MAPPING[entries["model_type"]].from_dict(entries)
            model = builder.from_config(
                config if is_whole else config.get_text_config(decoder=True)
            )
            tensors = model.named_parameters()
            return float(
                sum(t.numel() for name, t in tensors if not _NOT_OF_THE_DECODER.search(name))
            )
    return None


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+", type=Path)
    parser.add_argument("--published", action="store_true", help="against published sizes")
    options = parser.parse_args(arguments)
    reference_of = _published if options.published else _built
    loaded, errors = 0, []
    for path in options.configs:
        try:
            parameters = read_config(path.read_text()).parameters
        except ValueError as refusal:
            print(f"{path.name}: {refusal}")
            continue
        loaded += 1
        if reference := reference_of(path):
            errors.append(parameters / reference - 1)
            if abs(errors[-1]) > min(_TOLERANCES):
                print(f"{path.name}: {parameters / 1e9:,.2f}B, which is {errors[-1]:+.1%}")
    print(f"Of {len(options.configs)}, {loaded} load, and {len(errors)} of those have a reference.")
    for tolerance in _TOLERANCES:
        print(f"Within {tolerance:.1%}: {sum(abs(error) <= tolerance for error in errors)}")


if __name__ == "__main__":
    main()
