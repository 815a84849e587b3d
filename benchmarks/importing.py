"""The time and memory of `twin import`: `python -m benchmarks.importing [LINES [FAULTS]]`."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

BASE = """\
fabric: {gpus: 4096}
workload: {step: [{op: compute, time: 5s}, {op: all_reduce, size: 1MB}]}
"""
NIGHT_S = 8 * 3600
LEAVES = 256
CHANGE = "swss#orchagent: :- updatePortOperStatus: Port Ethernet{} oper state set from {}"
CHATTER = [
    "bgp#bgpd[52]: %ADJCHANGE: neighbor 10.0.{}.1 in vrf default Up",
    "pmon#thermalctld: Temperature of ASIC {} is within its limits",
    "swss#portsyncd: :- onMsg: nlmsg type:16 key:Ethernet{} admin:1 oper:1 ifindex:12 master:0",
    "sshd[{}]: Accepted publickey for netops from 192.0.2.7 port 50514 ssh2",
]


def night(lines: int, faults: int) -> Iterator[str]:
    """SONiC's chatter, with flaps spread evenly over it."""
    dice, start, every = random.Random(1), datetime(2026, 3, 3), lines // faults
    leaf = port = 0
    for index in range(lines):
        flap, phase = divmod(index, every)
        if phase == 0:
            leaf, port = dice.randrange(LEAVES), 8 * dice.randrange(64)
        if phase < 2 and flap < faults:
            device, text = leaf, CHANGE.format(port, "down to up" if phase else "up to down")
        else:
            device, text = dice.randrange(LEAVES), dice.choice(CHATTER).format(index % 250)
        stamp = start + timedelta(seconds=index * NIGHT_S / lines)
        yield f"{stamp:%Y %b %d %H:%M:%S.%f} leaf{device + 1:03} NOTICE {text}\n"


def measure(label: str, *words: object) -> str:
    began_s = time.perf_counter()
    command = [sys.executable, "-m", "twin", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    wall_s, cpu_s = time.perf_counter() - began_s, usage.ru_utime + usage.ru_stime
    print(f"{label}: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB")
    return output


def main(lines: int = 1_000_000, faults: int = 1000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        log, base, out = (Path(folder, name) for name in ("night.log", "base.yaml", "new.yaml"))
        base.write_text(BASE)
        with log.open("w") as file:
            file.writelines(night(lines, faults))
        label = f"twin import, {lines:,} lines with {faults:,} faults"
        if f"Found {faults:,} fault" not in measure(
            label, "import", log, "--into", base, "-o", out
        ):
            sys.exit("it found another number of faults")
        measure("twin check of the result", "check", out)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
