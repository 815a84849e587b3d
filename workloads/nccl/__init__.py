"""NCCL's choice of algorithm, protocol and channels, after its release 2.30."""

from workloads.nccl.hardware import BLACKWELL, HOPPER, Generation, Hardware, generation_of
from workloads.nccl.planner import Nccl, Settings

__all__ = ["BLACKWELL", "HOPPER", "Generation", "Hardware", "Nccl", "Settings", "generation_of"]
