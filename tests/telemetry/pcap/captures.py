"""Runs that make captures, and two readers that know nothing of the twin."""

import json
import subprocess
import sys
from functools import cache

from scapy.utils import RawPcapReader

import twin
from tests import needs
from tests.sim import flows

FABRIC = {"gpus": 8, "planes": 2, "gpus_per_t0": 4, "t1_per_plane": 2, "links_per_pair": 1}
FIRST_PSN = 2**24 - 20
FIRST, MIDDLE, LAST, LAST_IMM, ONLY, ONLY_IMM = WRITES = range(0xC6, 0xCC)
ACK, REQUEST, RESPONSE, SACK, NACK, PROBE = 0xD1, 0xD8, 0xD9, 0xDC, 0xDD, 0xDE


def stormy(**transport):
    """An incast through faults, which brings out every kind of packet."""
    incast = [(source, 4, "200001B") for source in (0, 1, 2, 3, 5)]
    return twin.load(
        {
            "fabric": FABRIC,
            "transport": {
                "first_psn": FIRST_PSN,
                "max_write": "100kB",
                "remap_time": "1us",
                **transport,
            },
            "payload": True,
            "clustermapper": {"period": "100us"},
            "workload": {
                "steps": 1,
                "library": "ideal",
                "step": [
                    flows(*incast, (6, 4, "1001B"), (7, 4, "9kB")),
                    {"op": "all_reduce", "size": "16kB"},
                ],
            },
            "faults": [
                {"kind": "down", "target": "nic4/p1", "at": "40us", "for": "20us"},
                {"kind": "loss", "target": "p0-t1-1", "rate": "10%", "at": "0s"},
            ],
        }
    )


def calm(*step, steps=1, **top):
    step = list(step) or [flows((0, 5, "200kB"))]
    return twin.load(
        {"fabric": FABRIC, "workload": {"steps": steps, "step": step, "library": "ideal"}, **top}
    )


def frames_in(folder):
    """Each frame's time in nanoseconds, and its bytes."""
    with RawPcapReader(str(folder / "capture.pcap")) as reader:
        assert reader.nano
        return [(meta.sec * 10**9 + meta.usec, frame) for frame, meta in reader]


@cache
def dissector():
    return subprocess.check_output([sys.executable, "-m", "twin", "dissector"], text=True).strip()


def tshark(path, *flags):
    command = [needs.program("tshark"), "-n", "-X", f"lua_script:{dissector()}", "-r", path]
    command += ["-o", "udp.ignore_ipv6_zero_checksum:TRUE", *flags]
    ran = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "Lua" not in ran.stderr
    return ran.stdout


class Dissected(dict):
    """A field's values by its name. Called, it gives one: by default the outer header's."""

    def __call__(self, name, index=0):
        text = self[name][index]
        try:
            return int({"True": "1", "False": "0"}.get(text, text), 0)
        except ValueError:
            return text


def dissect(folder, names):
    flags = [word for name in names.split() for word in ("-e", name)]
    packets = json.loads(tshark(folder / "capture.pcap", "-T", "json", *flags))
    return [Dissected(packet["_source"]["layers"]) for packet in packets]
