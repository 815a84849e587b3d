"""Feeds the model's packets to the switch kernel, and reads the output in the model's terms."""

import itertools
from collections import Counter

import numpy as np

from tests import sim
from twin.engine.packet.parts import SwitchPart
from twin.fabric import packet as pk
from twin.fabric.links import FAULTY
from twin.fabric.outbox import Outbox
from twin.jit import NEVER

_NO_PAYLOADS = np.zeros(0, np.uint8)


def scenario_of(gpus, seed=1, **fabric):
    return sim.scenario({"op": "compute", "time": "1us"}, gpus=gpus, fabric=fabric, seed=seed)


def _packed(usids):
    word = sum(usid << (48 - 16 * place) for place, usid in enumerate(usids[:4]))
    return word - (word >> 63 << 64)


def _packed_tail(usids):
    return _packed(usids[4:]) >> 32


def _unpacked(word, tail):
    usids = [word >> shift & 0xFFFF for shift in (48, 32, 16, 0)] + [tail >> 16, tail]
    return list(itertools.takewhile(bool, (usid & 0xFFFF for usid in usids)))


def rows_of(packets):
    rows = np.zeros(len(packets), pk.Packet.dtype)
    for row, packet in zip(rows, packets, strict=True):
        row["time_ps"], row["port"], row["psn"] = packet["time"], packet["port"], packet["id"]
        row["block"], row["frame_bytes"], row["dscp"] = (
            packet["block"],
            packet["size"],
            packet["dscp"],
        )
        row["usids"], row["usids_tail"] = (
            _packed(packet["address"]),
            _packed_tail(packet["address"]),
        )
        row["srh"] = _packed(packet["segment"])
        row["opcode"] = pk.WRITE_MIDDLE if packet["is_write"] else pk.PROBE
        row["flags"] = (pk.HAS_SRH | pk.SEGMENT_LEFT) * packet["has_srh"]
    return rows


def packet_of(row):
    """`row` maps the names of a Packet's fields to plain numbers."""
    flags = row["flags"]
    return {
        "id": row["psn"],
        "time": row["time_ps"],
        "port": row["port"],
        "block": row["block"],
        "address": _unpacked(row["usids"], row["usids_tail"]),
        "segment": _unpacked(row["srh"], row["srh_tail"]) if flags & pk.SEGMENT_LEFT else [],
        "has_srh": bool(flags & pk.HAS_SRH),
        "size": row["frame_bytes"],
        "dscp": row["dscp"],
        "is_write": row["opcode"] <= pk.WRITE_ONLY_IMM,
        "marked": bool(flags & pk.CONGESTED),
    }


class Rig:
    """All the switches of a fabric, in shards that start at those switches."""

    def __init__(self, scenario, losses=(), starts=(0,)):
        self._nic_ports = scenario.fabric.gpus * scenario.fabric.planes
        self._outbox, self.delivered = Outbox(), []
        bounds = itertools.pairwise([*starts, scenario.fabric.topology.switches])
        self.parts = [
            SwitchPart(scenario.engine_config, [range(*each)], self._outbox) for each in bounds
        ]
        for part, (port, chance) in itertools.product(self.parts, dict(losses).items()):
            if 0 <= (index := port - part.links.first_port) < len(part.links.ports):
                part.links.details["loss"][index], part.links.ports["special"][index] = (
                    chance,
                    FAULTY,
                )

    @property
    def next_ps(self):
        return min(part.next_ps for part in self.parts)

    def admit(self, rows):
        assert sum(part.admit(rows, _NO_PAYLOADS) for part in self.parts) == len(rows)

    def sweep(self, until_ps=NEVER):
        self._outbox.clear()
        for part in self.parts:
            part.sweep(until_ps)
        rows = self._outbox.packets[: self._outbox.count]
        is_home = rows["port"] < self._nic_ports
        names = rows.dtype.names
        self.delivered += [
            packet_of(dict(zip(names, r, strict=True))) for r in rows[is_home].tolist()
        ]
        self.admit(rows[~is_home])

    def by_port(self, what):
        return Counter(
            {
                part.links.first_port + index: count
                for part in self.parts
                for index, count in enumerate(part.links.details[what].tolist())
                if count
            }
        )

    @property
    def lost_control(self):
        return sum(part.links.lost_control for part in self.parts)
