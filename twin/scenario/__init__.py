"""Scenario files: reading and checking them, writing them back, and unfolding their faults."""

from twin.scenario.catalog import first_comment, shipped
from twin.scenario.clustermapper import Clustermapper
from twin.scenario.fabric import Fabric
from twin.scenario.faults import Fault
from twin.scenario.loader import load
from twin.scenario.ops import Collective, Compute, Flows, FlowSpec, Moe, Op, Permutation
from twin.scenario.problems import ScenarioError
from twin.scenario.saving import save
from twin.scenario.scenario import Expect, Scenario
from twin.scenario.schema import json_schema
from twin.scenario.selections import Selection
from twin.scenario.timeline import Timeline, Transition
from twin.scenario.transport import Transport
from twin.scenario.units import format_rate, format_size, format_time
from twin.scenario.workload import Workload

__all__ = [
    "Clustermapper",
    "Collective",
    "Compute",
    "Expect",
    "Fabric",
    "Fault",
    "FlowSpec",
    "Flows",
    "Moe",
    "Op",
    "Permutation",
    "Scenario",
    "ScenarioError",
    "Selection",
    "Timeline",
    "Transition",
    "Transport",
    "Workload",
    "first_comment",
    "format_rate",
    "format_size",
    "format_time",
    "json_schema",
    "load",
    "save",
    "shipped",
]
