"""Jobs from recorded traces: those of Chakra, AICB, the PyTorch profiler and StragglerAnalysis."""

from workloads.traces.aicb import aicb_roles
from workloads.traces.layout import lay_out
from workloads.traces.matching import chakra_roles
from workloads.traces.ops import Roofline, TraceError, TraceRole

__all__ = ["Roofline", "TraceError", "TraceRole", "aicb_roles", "chakra_roles", "lay_out"]
