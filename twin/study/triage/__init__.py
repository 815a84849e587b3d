"""Keep, drain or evict: what each costs until a degraded part is repaired."""

from twin.study.triage.answer import Triage
from twin.study.triage.study import triage

__all__ = ["Triage", "triage"]
