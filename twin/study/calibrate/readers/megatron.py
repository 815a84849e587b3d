"""The training log of Megatron-LM and what is built on it: Bridge, DeepSpeed's fork, Primus."""

import re
from collections.abc import Mapping

import numpy as np

from twin.io.files import InputFile
from twin.study.calibrate.evidence import Evidence, StepLog
from twin.study.calibrate.readers.lines import LineReader, stamp_in

_ITERATION = re.compile(
    r"iteration +(\d{1,12}) */ *\d+ *\|.*?elapsed time per iteration \((m?s)\): *([^\s|/]*)",
    re.IGNORECASE,
)
_TIME = re.compile(r"\d{1,12}(\.\d+)?(e[+-]?\d)?", re.IGNORECASE)
_BATCH = re.compile(r"global batch size: *(\d{1,10})", re.IGNORECASE)
_KEYS = {
    "seq_length": "sequence",
    "micro_batch_size": "micro_batch",
    "tensor_model_parallel_size": "parallel.tp",
    "pipeline_model_parallel_size": "parallel.pp",
    "context_parallel_size": "parallel.cp",
    "expert_model_parallel_size": "parallel.ep",
    "virtual_pipeline_model_parallel_size": "parallel.vp",
}
_MODEL = {"num_layers": "layers", "hidden_size": "hidden size", "num_experts": "experts"}
_IF_NONE = {"virtual_pipeline_model_parallel_size": "1", "num_experts": "0"}
_ARGUMENT = re.compile(r"(?<!\w)(\w{1,60}) \.{3,} (\w{1,30})\s*$")
_MOST_ARGUMENTS = 10_000


def _numbers(arguments: Mapping[str, str], names: Mapping[str, str]) -> dict[str, int]:
    texts = {name: arguments.get(name, "") for name in names}
    texts |= {name: _IF_NONE.get(name, "") for name, text in texts.items() if text == "None"}
    return {names[name]: int(text) for name, text in texts.items() if text.isdecimal()}


def _choices(arguments: Mapping[str, str]) -> dict[str, str]:
    """A choice that the twin has no word for is left open."""
    get, found = arguments.get, {}
    recompute = get("recompute_granularity", "").lower()
    is_partial = recompute == "full" and get("recompute_method") == "block"
    if recompute in ("none", "selective", "full") and not is_partial:
        found["recompute"] = recompute
    if get("fp4", "None") != "None":
        found["precision"] = "fp4"
    elif fp8 := get("fp8"):
        narrow = "mxfp8" if get("fp8_recipe") == "mxfp8" else "fp8"
        found["precision"] = "bf16" if fp8 == "None" else narrow
    is_own_fsdp = "True" in (get("use_megatron_fsdp"), get("use_custom_fsdp"))
    shards_all = get("data_parallel_sharding_strategy") == "optim_grads_params"
    if get("use_torch_fsdp2") == "True" or (is_own_fsdp and shards_all):
        found["data_parallel"] = "fsdp"
    elif not is_own_fsdp and get("deepspeed") != "True" and get("use_distributed_optimizer"):
        is_sharded = get("use_distributed_optimizer") == "True"
        found["data_parallel"] = "sharded" if is_sharded else "plain"
    return found


class MegatronLog(LineReader):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._arguments: dict[str, str] = {}
        self._steps: dict[int, tuple[float, int]] = {}
        """The time and the global batch of each iteration. After a restart, the last counts."""
        self._stamps: dict[int, str | None] = {}

    def feed(self, number: int, line: str) -> None:
        if "..." in line and (argument := _ARGUMENT.search(line)):
            if len(self._arguments) < _MOST_ARGUMENTS:
                self._arguments[argument[1]] = argument[2]
        elif "|" in line and (step := _ITERATION.search(line)):
            if step.end() >= len(line.rstrip()) and not line.endswith("\n"):
                return  # The log was cut in the middle of its last time.
            if not _TIME.fullmatch(step[3]):
                raise self.file.refusal(f"{step[3][:40]!r} is not a time like 4647.8", number)
            batch = _BATCH.search(line)
            time_s = float(step[3]) / (1e3 if step[2].lower() == "ms" else 1)
            if time_s:
                self._steps[int(step[1])] = time_s, int(batch[1]) if batch else 0
                self._stamps[int(step[1])] = stamp_in(line[: step.start()])

    def evidence(self) -> Evidence:
        if not self._steps:
            return Evidence()
        name, numbers = self.file.path.name, sorted(self._steps)
        batch = next(filter(None, (self._steps[each][1] for each in reversed(numbers))), 0)
        kept = [each for each in numbers if self._steps[each][1] in (0, batch)]
        arguments, model = self._arguments, _numbers(self._arguments, _MODEL)
        job: dict[str, int | str] = {**_numbers(arguments, _KEYS), **_choices(arguments)}
        if job.get("parallel.ep", 1) != 1:
            job |= _numbers(arguments, {"expert_tensor_parallel_size": "parallel.etp"})
        log = StepLog(
            name,
            np.array(kept, float),
            np.array([self._steps[each][0] for each in kept]),
            averaged=int(np.diff(kept).min()) if len(kept) > 1 else 1,
            job=job | ({"global_batch": batch} if batch else {}),
            model=model | ({"experts": 0} if model.get("experts") == 1 else {}),
            gpus=_numbers(arguments, {"world_size": "gpus"}).get("gpus"),
            stamps=tuple(self._stamps[each] for each in kept),
        )
        ramp = f"{name}: only the iterations with its last global batch, {batch:,}, were used."
        notes = [ramp] * (len(kept) < len(numbers))
        if arguments.get("recompute_granularity") == "full" and "recompute" not in job:
            notes.append(f"{name} recomputes only some layers, so `recompute` was left as it is.")
        return Evidence(step_logs=[log], notes=notes)
