"""Which next failure would kill the job, or cost it most, on the cluster as it is today."""

from twin.study.risk.answer import Risk
from twin.study.risk.study import risk

__all__ = ["Risk", "risk"]
