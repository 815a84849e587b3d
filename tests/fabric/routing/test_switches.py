"""The choices of routed switches, packet by packet, and when they follow a fault."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest

from tests.sim import MS, US
from tests.topology.test_graphs import SHAPES
from twin.engine.packet.parts import SwitchPart
from twin.fabric import packet as pk
from twin.fabric.outbox import Outbox
from twin.fabric.routing import ecmp
from twin.fabric.routing.convergence import Routing
from twin.faults.timeline import Timeline
from twin.jit import I32, NEVER, Table, entry, table
from twin.scenario import load

TWO_TIERS = {"gpus": 16, "planes": 1, "gpus_per_t0": 4, "t1_per_plane": 4}
TRUNK = "p0-t0-1/p0-t1-2"


@entry
def ports_into(
    routes: ecmp.Routes, source: int, destination: int, entropy: int, out: Table[I32]
) -> int:
    return ecmp.routed_ports(routes, source, destination, 0, entropy, False, out)


class Net:
    """All the switches of a fabric, and nothing else."""

    def __init__(self, mode, fabric=TWO_TIERS, faults=(), **transport):
        idle = {"step": [{"op": "compute", "time": "1us"}]}
        top = {"fabric": fabric, "workload": idle, "faults": list(faults)}
        scenario = load(top | {"transport": {"routing": "ecmp"}})
        self.topology, self.outbox = scenario.fabric.topology, Outbox()
        self.routing = Routing(self.topology, scenario.transport, scenario.seed)
        self.routing.routes.mode = mode
        self.routing.routes.walks.may_cross &= mode == ecmp.ECMP  # the others spray no ZCube
        self.part = SwitchPart(
            scenario.engine_config, [range(scenario.fabric.topology.switches)], self.outbox
        )
        self.part.state.routes = self.routing.routes
        timed = load(top | {"transport": transport}) if transport else scenario
        self.timeline = Timeline(timed.fault_script)
        self.now_ps = 0

    def at(self, time_ps):
        while self.timeline.next_ps is not None and self.timeline.next_ps <= time_ps:
            self.routing.apply(self.timeline.pop())
        self.routing.refresh()
        return self

    def path(self, source, destination, entropy=0):
        out = table(I32, 16)
        return out[: ports_into(self.routing.routes, source, destination, entropy, out)].tolist()

    def send(self, *packets):
        """All at one instant. Returns how many left by each port."""
        self.now_ps += MS
        rows, links = np.zeros(len(packets), pk.Packet.dtype), self.part.links
        rows["source"], rows["destination"], rows["ev"] = np.transpose(packets)
        rows["ev"] <<= pk.PLACE_BITS
        rows["port"] = self.topology.peers(rows["source"] * np.int64(self.topology.planes))
        rows["time_ps"], rows["frame_bytes"] = self.now_ps + np.arange(len(rows)), 980
        rows["opcode"], rows["dscp"] = pk.WRITE_ONLY, pk.NO_TRIM
        links.ports["sent_bytes"] = 0
        self.part.admit(rows, np.zeros(0, np.uint8))
        self.part.sweep(NEVER)
        counts = (links.ports["sent_bytes"] // 1000).tolist()
        return {links.first_port + port: count for port, count in enumerate(counts) if count}

    def t1s(self, source, destination):
        """How many of the four lie on a path, over many entropies."""
        return len({self.path(source, destination, entropy)[2] for entropy in range(60)})


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", [ecmp.ECMP, ecmp.STRUCTURED, ecmp.STATIC, ecmp.ADAPTIVE])
def test_a_packet_takes_the_ports_that_were_foretold(shape, mode):
    faults = [
        {"kind": "down", "target": "p0-t1-1", "at": "0s"},
        {"kind": "drain", "target": "p0-t0-0", "at": "2ms"},
    ]
    net = Net(mode, SHAPES[shape] | {"detours": None}, faults)
    planes, dice = net.topology.planes, np.random.default_rng(1)
    for time_ps in (-1, MS, 2 * MS, 500 * MS):
        net.at(time_ps)
        for _ in range(25):
            source, destination = dice.choice(net.topology.gpus, 2, replace=False).tolist()
            entropy = int(dice.integers(2**14))
            if path := net.path(source, destination, entropy):
                assert net.send((source, destination, entropy)) == dict.fromkeys(path[1:], 1)
                assert net.topology.peers(np.array(path))[-1] // planes == destination
            else:
                assert time_ps == 500 * MS
                assert net.send((source, destination, entropy)) == {}


def test_ecmp_spreads_entropies_evenly_over_all_the_paths_of_three_tiers():
    net = Net(ecmp.ECMP, SHAPES["clos3"])
    counts = Counter(tuple(net.path(0, 15, entropy)) for entropy in range(4000))
    structured = Net(ecmp.STRUCTURED, SHAPES["clos3"])
    assert {tuple(structured.path(0, 15, each)) for each in range(len(counts))} == set(counts)
    assert list(counts.values()) == pytest.approx([1000] * 4, rel=0.1)


@pytest.mark.parametrize("fabric", [TWO_TIERS, SHAPES["clos3"]])
def test_static_routes_carry_any_shift_without_sharing_a_link(fabric):
    net = Net(ecmp.STATIC, fabric)
    for shift in range(1, 16):
        ports = [port for gpu in range(16) for port in net.path(gpu, (gpu + shift) % 16, gpu)]
        assert len(ports) == len(set(ports))


def test_only_the_static_routes_of_a_lost_link_move():
    net = Net(ecmp.STATIC, faults=[{"kind": "down", "target": TRUNK, "at": "0s"}])
    before = {pair: net.path(*pair) for pair in permutations(range(16), 2)}
    dead = set(np.flatnonzero(net.at(500 * MS).routing.routes.shunned[:]).tolist())
    for pair, path in before.items():
        assert not dead & set(net.path(*pair))
        assert (net.path(*pair) != path) == bool(dead & set(path))


def test_adaptive_routing_levels_a_burst_that_ecmp_sends_one_way():
    burst = [(0, 5, 7)] * 12
    assert list(Net(ecmp.ECMP).send(*burst).values()) == [12] * 3
    assert sorted(Net(ecmp.ADAPTIVE).send(*burst).values()) == [3] * 8 + [12]


_IB = {"kind": "infiniband"}


@pytest.mark.parametrize(
    ("transport", "near_ms", "far_ms", "back_ms"),
    [({}, 1, 400, 400), (_IB, 1, 2, 10_000), (_IB | {"shield": False}, 10_000, 10_000, 10_000)],
)
def test_a_lost_link_is_dropped_first_by_its_own_switch(transport, near_ms, far_ms, back_ms):
    fault = {"kind": "down", "target": TRUNK, "at": "5us", "for": "60s"}
    near, far = (Net(ecmp.ECMP, faults=[fault], **transport) for _ in range(2))
    for net, pair, delay_ms in ((near, (5, 0), near_ms), (far, (0, 5), far_ms)):
        lost_ps, back_ps = 5 * US + delay_ms * MS, 5 * US + (60_000 + back_ms) * MS
        times_ps = (lost_ps - 1, lost_ps, back_ps - 1, back_ps)
        assert [net.at(time_ps).t1s(*pair) for time_ps in times_ps] == [4, 3, 3, 4]


@pytest.mark.parametrize("fault", [{"kind": "blackhole"}, {"kind": "loss", "rate": "100%"}])
def test_a_silent_fault_is_never_seen(fault):
    net = Net(ecmp.ECMP, faults=[{"target": TRUNK, "at": "5us", **fault}])
    assert net.at(NEVER).t1s(5, 0) == 4


def test_a_drained_link_is_used_only_where_nothing_else_leads_on():
    net = Net(ecmp.ECMP, faults=[{"kind": "drain", "target": [TRUNK, "p0-t0-3"], "at": "0s"}])
    assert [net.at(0).t1s(0, destination) for destination in (5, 9, 13)] == [3, 4, 4]
