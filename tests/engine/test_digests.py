"""The digest of one small run with faults, for every transport, routing and fabric.

A change that is meant to leave results alone must keep them. After one that is meant to change
them, renew them with `python -m tests.engine.test_digests`.
"""

import json
from itertools import product
from pathlib import Path

import pytest

from tests import sim

RECORDED = Path(__file__).with_name("digests.json")
TRANSPORTS = {
    "mrc": {},
    "mrc-ecmp": {"routing": "ecmp"},
    "mrc-structured": {"routing": "structured"},
    "uet": {"kind": "uet"},
    "uet-rccc": {"kind": "uet", "congestion_control": "rccc"},
    **{f"uet-{each}": {"kind": "uet", "path_choice": each} for each in ("oblivious", "bitmap")},
    "uet-reps": {"kind": "uet", "path_choice": "reps"},
    "roce": {"kind": "roce"},
    "roce-lossy": {
        "kind": "roce",
        "pfc": False,
        "retransmission": "selective_repeat",
        "qps_per_peer": 2,
    },
    "infiniband": {"kind": "infiniband"},
    "infiniband-static": {"kind": "infiniband", "routing": "static"},
}
FABRICS = {
    "multiplane": {"planes": 2, "gpus_per_t0": 4},
    "clos3": {"kind": "clos3", "radix": 4},
    "clos4": {"kind": "clos4", "radix": 4, "gpus": 32},
    "rail": {"kind": "rail", "gpus_per_node": 2, "radix": 8},
    "zcube": {"kind": "zcube", "n": 4},
    "cabled": {"file": str(Path(__file__).with_name("two_planes.csv")), "gpus": 8},
}
STEP = [
    {"op": "compute", "time": "5us"},
    {"op": "all_reduce", "size": "80kB"},
    {"op": "all_to_all", "size": "200kB"},
    sim.flows(*((sender, 0, "400kB") for sender in range(2, 8))),
]
FAULTS = [
    {"kind": "slow", "target": "nic6", "factor": "50%", "at": "10us", "for": "200us"},
    {"kind": "reboot", "target": "first", "at": "40us", "for": "150us", "silent_for": "20us"},
    {"kind": "loss", "target": "nic3/p0", "rate": "2%", "at": "100us", "for": "300us"},
    {
        "kind": "flap",
        "target": "nic5/p0",
        "at": "250us",
        "for": "10us",
        "every": "40us",
        "times": 2,
    },
    {"kind": "drain", "target": "second", "at": "350us", "for": "100us"},
]
CASES = [
    *(
        f"{transport} {fabric} packet"
        for transport, fabric in product(TRANSPORTS, FABRICS)
        if transport != "mrc-structured" or fabric not in ("zcube", "cabled")
    ),
    *("mrc multiplane hybrid", "uet zcube hybrid", "roce clos3 hybrid", "infiniband rail hybrid"),
    *(f"{transport} rail packet nccl" for transport in ("mrc", "uet", "roce-lossy", "infiniband")),
    *("mrc multiplane packet nccl", "mrc rail hybrid nccl", "roce clos3 hybrid nccl"),
]


def run(case):
    transport, fabric, fidelity, library = [*case.split(), "ideal"][:4]
    settings = {"transport": TRANSPORTS[transport], "fabric": FABRICS[fabric]}
    spine = "spine-a" if fabric == "cabled" else "p0-t1-"
    settings["names"] = {"first": f"{spine}0", "second": f"{spine}1"}
    return sim.run(*STEP, steps=3, faults=FAULTS, fidelity=fidelity, library=library, **settings)


@pytest.mark.parametrize("case", CASES)
def test_the_digest_is_the_recorded_one(case):
    result = run(case)
    assert result.steps and result.events
    assert result.digest[:16] == json.loads(RECORDED.read_text())[case]


if __name__ == "__main__":
    digests = {case: run(case).digest[:16] for case in CASES}
    RECORDED.write_text(json.dumps(digests, indent=0) + "\n")
