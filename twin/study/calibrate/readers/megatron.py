"""The training log of Megatron-LM and what is built on it: Bridge, DeepSpeed's fork, Primus."""

import re

import numpy as np

from twin.io.files import InputFile
from twin.study.calibrate.evidence import Evidence, StepLog
from twin.study.calibrate.readers.lines import LineReader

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
    "world_size": "gpus",
}
_ARGUMENT = re.compile(rf"(?<!\w)({'|'.join(_KEYS)}) \.{{3,}} (\d{{1,10}})\s*$")


class MegatronLog(LineReader):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._job: dict[str, int] = {}
        self._steps: dict[int, tuple[float, int]] = {}
        """The time and the global batch of each iteration. After a restart, the last counts."""

    def feed(self, number: int, line: str) -> None:
        if "..." in line and (argument := _ARGUMENT.search(line)):
            self._job[_KEYS[argument[1]]] = int(argument[2])
        elif "|" in line and (step := _ITERATION.search(line)):
            if step.end() >= len(line.rstrip()) and not line.endswith("\n"):
                return  # The log was cut in the middle of its last time.
            if not _TIME.fullmatch(step[3]):
                raise self.file.refusal(f"{step[3][:40]!r} is not a time like 4647.8", number)
            batch = _BATCH.search(line)
            time_s = float(step[3]) / (1e3 if step[2].lower() == "ms" else 1)
            if time_s:
                self._steps[int(step[1])] = time_s, int(batch[1]) if batch else 0

    def evidence(self) -> Evidence:
        if not self._steps:
            return Evidence()
        name, numbers = self.file.path.name, sorted(self._steps)
        batch = next(filter(None, (self._steps[each][1] for each in reversed(numbers))), 0)
        kept = [each for each in numbers if self._steps[each][1] in (0, batch)]
        job = {key: value for key, value in self._job.items() if key != "gpus"}
        log = StepLog(
            name,
            np.array(kept, float),
            np.array([self._steps[each][0] for each in kept]),
            averaged=int(np.diff(kept).min()) if len(kept) > 1 else 1,
            job=job | ({"global_batch": batch} if batch else {}),
            gpus=self._job.get("gpus"),
        )
        ramp = f"{name}: only the iterations with its last global batch, {batch:,}, were used."
        return Evidence(step_logs=[log], notes=[ramp] * (len(kept) < len(numbers)))
