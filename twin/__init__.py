"""A packet-level digital twin of an AI training cluster.

import twin

result = twin.run(twin.load("t1-reboot", set={"seed": 2}), local=True)
print(result.summary["steps"]["p99_s"], result.folder)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actors import ActorError, ClusterError
    from twin import verbs as verbs
    from twin.api.arguments import load
    from twin.api.compare import CompareAnswer, compare
    from twin.api.explain import ExplainAnswer, explain
    from twin.api.read import RunRecord, read
    from twin.api.risk import RiskAnswer, risk
    from twin.api.sweep import SweepAnswer, sweep
    from twin.api.triage import TriageAnswer, triage
    from twin.api.whatif import WhatIfAnswer, whatif
    from twin.errors import OptionError, OutputError, PluginError
    from twin.runs.start import Result, run
    from twin.scenario import Scenario, ScenarioError

__all__ = [
    "ActorError",
    "ClusterError",
    "CompareAnswer",
    "ExplainAnswer",
    "OptionError",
    "OutputError",
    "PluginError",
    "Result",
    "RiskAnswer",
    "RunRecord",
    "Scenario",
    "ScenarioError",
    "SweepAnswer",
    "TriageAnswer",
    "WhatIfAnswer",
    "compare",
    "explain",
    "load",
    "read",
    "risk",
    "run",
    "sweep",
    "triage",
    "whatif",
]

# Every actor imports this package on its way to the engine, so names are fetched on first use.
_HOMES = {
    "ActorError": "actors",
    "ClusterError": "actors",
    "OptionError": "twin.errors",
    "OutputError": "twin.errors",
    "PluginError": "twin.errors",
    "Result": "twin.runs.start",
    "Scenario": "twin.scenario",
    "ScenarioError": "twin.scenario",
    "load": "twin.api.arguments",
    "CompareAnswer": "twin.api.compare",
    "compare": "twin.api.compare",
    "ExplainAnswer": "twin.api.explain",
    "explain": "twin.api.explain",
    "RunRecord": "twin.api.read",
    "read": "twin.api.read",
    "SweepAnswer": "twin.api.sweep",
    "sweep": "twin.api.sweep",
    "RiskAnswer": "twin.api.risk",
    "risk": "twin.api.risk",
    "TriageAnswer": "twin.api.triage",
    "triage": "twin.api.triage",
    "WhatIfAnswer": "twin.api.whatif",
    "whatif": "twin.api.whatif",
    "run": "twin.runs.start",
}

if not TYPE_CHECKING:  # A type checker that saw __getattr__ would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name == "verbs":
            return import_module("twin.verbs")
        if name not in _HOMES:
            raise AttributeError(f"module 'twin' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "verbs"})
