"""Small clusters with a degraded part or a planned outage. A case follows from its number."""

import random
from typing import Any, NamedTuple

Entry = dict[str, Any]
PERIOD_STEPS = 600
_CONVERGENCE_STEPS = 10
_NETWORKS: list[tuple[str, Entry]] = [
    ("mrc", {"planes": 4, "gpus_per_t0": 4, "t1_per_plane": 4}),
    ("mrc", {"planes": 2, "gpus_per_t0": 4, "t1_per_plane": 2}),
    ("uet", {"planes": 2, "gpus_per_t0": 4, "t1_per_plane": 4}),
    ("roce", {"planes": 2, "gpus_per_t0": 4, "t1_per_plane": 4}),
    ("mrc", {"kind": "clos3", "planes": 2}),
    ("infiniband", {"kind": "clos3", "planes": 1}),
    ("mrc", {"planes": 8, "gpus_per_t0": 4, "t1_per_plane": 2}),
]
_PORT, _UPLINK = "nic3/p0", "p0-t0-0/p0-t1-0"


class Case(NamedTuple):
    name: str
    scenario: Entry
    """Without faults."""
    period_us: int
    target: str
    faults: list[Entry]
    """For a triage, the part's. For a what-if there are none."""
    actions: tuple[str, ...] = ()
    """For a what-if: drain, reboot or both."""


def _us(time_us: float) -> str:
    return f"{round(time_us)}us"


def _degraded(kind: str, step_us: int, draw: random.Random) -> tuple[str, list[Entry]]:
    period_us, place = PERIOD_STEPS * step_us, draw.choice([_PORT, _PORT, _UPLINK])
    lasts = _us(step_us * draw.choice([0.3, 2, 12]))
    flap = {"kind": "flap", "for": lasts, "every": _us(step_us * draw.uniform(25, 60))}
    starts = [step_us, *(draw.uniform(0.02, 0.97) * period_us for _ in range(11))]
    kinds: dict[str, tuple[str, list[Entry]]] = {
        "slow GPU": ("gpu3", [{"kind": "slow", "factor": draw.choice([0.5, 0.8, 0.95])}]),
        "lossy link": (place, [{"kind": "loss", "rate": draw.choice([0.002, 0.02, 0.1])}]),
        "flapping optic": (place, [flap | {"times": 1000}]),
        "slow link": (place, [{"kind": "slow", "factor": draw.choice([0.1, 0.25, 0.5])}]),
        "logged flaps": (_PORT, [{"kind": "down", "at": _us(at), "for": lasts} for at in starts]),
        "dead port": (_PORT, [{"kind": "down"}]),
        "slow switch": ("p0-t1-0", [{"kind": "slow", "factor": draw.choice([0.1, 0.3])}]),
        "dead host": ("host1", [{"kind": "down"}]),
    }
    target, faults = kinds[kind]
    return target, [fault | {"target": target} for fault in faults]


_DEGRADED = (
    "slow GPU",
    "lossy link",
    "flapping optic",
    "slow link",
    "logged flaps",
    "dead port",
    "slow switch",
    "dead host",
)
_OUTAGES = [
    ("p0-t1-0", ("reboot",)),
    ("p0-t0-0", ("drain",)),
    ("p*-t1-0", ("drain", "reboot")),
    ("p0-t0-1", ("reboot",)),
    (_PORT, ("drain",)),
]


def case(number: int) -> Case:
    """Three in ten are what-ifs, and one in four is run as packets."""
    draw = random.Random(number)
    (transport, fabric), is_packet = _NETWORKS[number % len(_NETWORKS)], number % 4 == 3
    gpus, rate_gbps = 8, 100 if is_packet else 25
    size_kb = draw.choice([128, 256] if is_packet else [500, 1000])
    op = draw.choice(["all_reduce", "all_to_all"])
    sending_us = 16 * size_kb / rate_gbps / fabric["planes"]
    compute_us = sending_us * draw.choice([1, 3])
    step_us = round(compute_us + sending_us)
    # Remaps and timeouts are as long, in steps, as those of a job whose steps take a second.
    timeout = step_us.bit_length()
    settings: Entry = {"kind": transport} | {
        "mrc": {"remap_time": _us(step_us / 10), "timeout": timeout, "exponential_retries": 0},
        "uet": {"timeout": 6, "exponential_retries": timeout - 4},
    }.get(transport, {"ib_timeout": timeout})
    scenario = {
        "fidelity": "packet" if is_packet else "hybrid",
        "fabric": fabric | {"gpus": gpus, "link_rate": f"{rate_gbps}Gb/s"},
        "transport": settings,
        "workload": {
            "duration": _us(PERIOD_STEPS * step_us),
            "checkpoint_every": _us(step_us * draw.choice([20, 60])),
            "restart_takes": _us(max(1000, step_us * draw.choice([10, 40, 120]))),
            "step": [
                {"op": "compute", "time": _us(compute_us), "jitter": draw.choice([0, 0.02])},
                {"op": op, "size": f"{size_kb}kB"},
            ],
        },
    }
    where = f"{transport} {fabric.get('kind', 'multiplane')} {scenario['fidelity']}"
    if number % 10 >= 7:
        target, actions = _OUTAGES[(number // 10 * 3 + number % 10) % len(_OUTAGES)]
        name = f"{' and '.join(actions)} {target}, {where}"
        return Case(name, scenario, PERIOD_STEPS * step_us, target, [], actions)
    kind = _DEGRADED[(number + number // 10 * 2) % len(_DEGRADED)]
    target, faults = _degraded(kind, step_us, draw)
    if "flap" in kind and transport != "mrc":
        # Routing follows each flap late. By default that would be after the period has ended.
        settings["converge_after"] = _us(_CONVERGENCE_STEPS * step_us)
    return Case(f"{kind} {target}, {where}", scenario, PERIOD_STEPS * step_us, target, faults)
