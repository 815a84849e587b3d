"""Writes PyTorch profiler traces of our own. Times are in microseconds."""

import gzip
import json
from itertools import count

MAIN, NCCL = 7, 20
_EPOCH_US = 1_700_000_000_000


class Profile:
    def __init__(self, rank=0, world_size=2):
        self.info = {"backend": "nccl", "rank": rank, "world_size": world_size}
        self.gpu, self.events, self._ids = None, [], count(1)

    def event(self, category, name, start, duration, pid=100, tid=100, **args):
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
            | {"ts": _EPOCH_US + start, "dur": duration, "args": args}
        )

    def step(self, number, start, duration):
        self.event("user_annotation", f"ProfilerStep#{number}", start, duration)

    def api(self, name, start, duration=1):
        self.event("cuda_runtime", name, start, duration, correlation=next(self._ids))

    def kernel(self, launch, start, duration, stream=MAIN, name="gemm", **args):
        number = next(self._ids)
        self.event("cuda_runtime", "cudaLaunchKernel", launch, 0.1, correlation=number)
        args |= {"stream": stream, "correlation": number}
        self.event("kernel", name, start, duration, 0, stream, **args)

    def _described(self, op, size_bytes, group):
        group = list(group or range(self.info["world_size"]))
        elements = size_bytes // 2
        share = elements // len(group)
        return {
            "Collective name": op,
            "dtype": "BFloat16",
            "In msg nelems": share if "allgather" in op else elements,
            "Out msg nelems": share if "reduce_scatter" in op else elements,
            "Group size": len(group),
            "Process Group Ranks": str(group),
        }

    def call(self, op, size_bytes, launch, start, duration, group=None, stream=NCCL):
        """Without a size, it is as older PyTorch records it."""
        self.event("user_annotation", f"nccl:{op}", launch - 0.2, 0.5)
        args = {} if size_bytes is None else self._described(op, size_bytes, group)
        self.kernel(launch, start, duration, stream, "ncclDevKernel_Generic(ncclWork*)", **args)

    def batch(self, parts, launch, start, duration, group):
        """As batch_isend_irecv records (op, bytes, the peer's place in the group)."""
        for number, (op, size_bytes, peer) in enumerate(parts):
            at, arrow = launch - 0.9 + number / 10, "->" if op == "send" else "<-"
            described = self._described(op, size_bytes, group)
            self.event("cpu_op", "record_param_comms", at, 0.08, **described)
            own = group.index(self.info["rank"])
            self.event("user_annotation", f"nccl:{op} {own}{arrow}{peer}", at + 0.02, 0.02)
        self.event("user_annotation", "nccl:coalesced", launch - 0.2, 0.5)
        self.kernel(launch, start, duration, NCCL, "ncclDevKernel_SendRecv(ncclWork*)")

    def document(self):
        devices = {"deviceProperties": [{"id": 0, "name": self.gpu}]} if self.gpu else {}
        return {**devices, "distributedInfo": self.info, "traceEvents": self.events}

    def save(self, path):
        content = json.dumps(self.document()).encode()
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        return path
