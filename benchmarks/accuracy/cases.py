"""Draws a case from a seed.

Transports, fabrics, model jobs, ops and faults take turns with periods that share no factor, so
consecutive seeds cover each evenly, and 42 of them have each transport on all its fabrics.
"""

from random import Random
from typing import NamedTuple

from benchmarks.accuracy.case import Case
from benchmarks.accuracy.faults import FAULTS, draw_faults
from benchmarks.accuracy.jobs import OPS, with_model, with_ops, with_two_jobs
from benchmarks.accuracy.networks import FABRICS, TRANSPORTS

_MODEL_EVERY = 5
FIRST_WITH_TWO_JOBS = 1_000_000
_FIRST_FAULTS = (*FAULTS, "down", "reboot", "blackhole", "loss")
_LOSSLESS_FAULTS = ("slow", "drain")
"""Packet fidelity cannot afford a second job that sends through the first one's timeout."""
_HEALTHY_SHARE = 0.125
_RUN_PACKETS, _FEWEST_STEPS, _MOST_STEPS = 2_500_000, 8, 24


class Stratum(NamedTuple):
    transport: str
    fabric: str
    is_model: bool


def stratum_of(seed: int) -> Stratum:
    transport, fabric = [*TRANSPORTS][seed % len(TRANSPORTS)], [*FABRICS][seed % len(FABRICS)]
    if transport == "mrc-structured" and fabric in ("zcube", "cabled"):
        transport = "mrc-srv6"  # A Structured EV names an uplink for each tier of a Clos.
    return Stratum(transport, fabric, seed % _MODEL_EVERY == 0 and seed < FIRST_WITH_TWO_JOBS)


def draw(seed: int) -> Case:
    dice, (transport, kind, is_model) = Random(seed), stratum_of(seed)
    gpus = dice.choice([16, 32, 32, 64] if is_model else [16, 32, 64, 64, 128, 128, 256])
    has_two_jobs = seed >= FIRST_WITH_TWO_JOBS
    gpus = dice.choice([32, 64, 64, 128]) if has_two_jobs else gpus
    fabric, files = FABRICS[kind](dice, gpus)
    sections = {"fabric": {"kind": kind, **fabric}, "transport": TRANSPORTS[transport]}
    case = Case({"name": f"seed-{seed}", "seed": seed, **sections}, files)
    job = {"library": "ideal"} if dice.random() < 0.2 else {}
    if is_model:
        case = with_model(case, job, dice)
    else:
        case = (with_two_jobs if has_two_jobs else with_ops)(case, job, OPS[seed % len(OPS)], dice)
    step, workload = case.estimate(), case.entries["workload"]
    steps = max(_FEWEST_STEPS, min(_MOST_STEPS, _RUN_PACKETS // step.data_packets))
    # Rounded, so that a small change to the estimate leaves most cases as they were.
    run_us = steps * float(f"{step.step_s:.2g}") * 1e6
    senders = [row["from"] for op in workload.get("step", ()) for row in op.get("list", ())]
    with case.scenario() as scenario:
        topology = scenario.fabric.topology
    first = _FIRST_FAULTS[seed % len(_FIRST_FAULTS)]
    first = dice.choice(_LOSSLESS_FAULTS) if has_two_jobs else first
    faults = draw_faults(first, topology, senders or [*range(topology.gpus)], run_us, dice)
    faults = [each for each in faults if each["kind"] in _LOSSLESS_FAULTS or not has_two_jobs]
    if dice.random() < _HEALTHY_SHARE:
        faults = [each for each in faults if "at" not in each]
    return case.having(workload={"steps": steps, **workload}, faults=faults)
