"""`workload.trace_sizes`: the bytes that were found for the calls of which a trace has only times.

Found anew on each fabric, they would make a call take the same time on all. So they are found once,
and go with the job. Their file has a line for each such call, with its picoseconds and its bytes.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from twin.io.files import InputFile
from twin.scenario.workload.trace import WorkloadTrace
from workloads.traces.ops import LARGEST_BYTES

_LINE = re.compile(r"\s*([0-9]{1,20})\s+([0-9]{1,20})\s*")
_MOST_LINE_BYTES = 128


@dataclass(frozen=True)
class TraceSizes:
    times_ps: tuple[int, ...] = field(repr=False)
    sizes_bytes: tuple[int, ...] = field(repr=False)
    kept_from: str | None = field(default=None, compare=False)
    """Where they are from, unless they were found on the fabric that the job now runs on."""

    @property
    def content(self) -> bytes:
        rows = zip(self.times_ps, self.sizes_bytes, strict=True)
        return "".join(f"{time_ps} {size_bytes}\n" for time_ps, size_bytes in rows).encode()

    def are_of(self, trace: WorkloadTrace) -> bool:
        return self.times_ps == tuple(trace.unsized.values())


def read_trace_sizes(path: Path, trace: WorkloadTrace) -> TraceSizes:
    file, calls = InputFile(path), len(trace.unsized)
    if file.size_bytes > _MOST_LINE_BYTES * calls:
        raise file.refusal(f"is too long for the {calls:,} calls without a size in this trace")
    rows = []
    for number, line in enumerate(file.lines(), start=1):
        if (match := _LINE.fullmatch(line)) and int(match[2]) <= LARGEST_BYTES:
            rows.append((int(match[1]), int(match[2])))
        elif line.strip():
            raise file.refusal("needs a call's picoseconds and bytes, as a run folder has", number)
    sizes = TraceSizes(tuple(r[0] for r in rows), tuple(r[1] for r in rows), path.name)
    if not sizes.are_of(trace):
        raise file.refusal("has the sizes of another trace; leave the key out")
    return sizes
