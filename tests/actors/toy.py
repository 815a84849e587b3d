"""A toy simulation: tokens hop between nodes, and every node sums what it sees, in order."""

import heapq
import os
import signal
import time
from functools import partial

import numpy as np

from actors import NEVER, Batch, LowerBound, Spec, Wire

LOOKAHEAD_PS = 100
NODES = 12
TOKEN = np.dtype(
    {
        "names": ["time_ps", "token", "label", "node", "hops", "kind"],
        "formats": ["u8", "u4", "u4", "u2", "u4", "u1"],
        "offsets": [0, 8, 8, 12, 16, 20],
        "itemsize": 24,
    }
)


def hop(time_ps, token, node, hops):
    """Where and when a token lands next. Now and then it rests for a long time."""
    mixed = (token * 7919 + node * 104729 + hops * 1299709) % 1000003
    delay_ps = LOOKAHEAD_PS + mixed % 150 + (10**9 if mixed % 37 == 0 else 0)
    return time_ps + delay_ps, token, mixed % NODES, hops - 1


def fold(total, time_ps, token):
    return (total * 31 + time_ps + token) % 2**61


def first_events(tokens, hops):
    return [(token % 50, token, token % NODES, hops) for token in range(tokens)]


def reference(tokens, hops):
    """Each node's sum, from one event heap."""
    events, totals = sorted(first_events(tokens, hops)), {}
    while events:
        time_ps, token, node, left = event = heapq.heappop(events)
        totals[node] = fold(totals.get(node, 0), time_ps, token)
        if left:
            heapq.heappush(events, hop(*event))
    return totals


class Toy:
    """Holds the nodes whose number is `index` modulo `count`."""

    def __init__(self, index, count, tokens, hops):
        self.wire = Wire(TOKEN, {"node": (0, NODES - 1)}, 3)
        self.index, self.count = index, count
        self.events = sorted(e for e in first_events(tokens, hops) if e[2] % count == index)
        self.sent, self.totals, self.now_ps = [], {}, 0
        self.trouble, self.failed = None, False
        # Reused for every outbox, as a real shard's arrays are.
        self.packets = np.zeros((count, tokens + 8), TOKEN)
        self.payloads = np.zeros((count, tokens + 8, 3), np.uint8)

    def advance(self, until_ps, inbox):
        assert until_ps >= self.now_ps
        for packets, payloads, _ in inbox:
            assert (payloads == packets["token"].astype(np.uint8)[:, None]).all()
            assert (packets["time_ps"] >= self.now_ps).all()
            for event in packets[["time_ps", "token", "node", "hops"]].tolist():
                heapq.heappush(self.events, event)
        self.sent, self.now_ps = [], until_ps
        while self.events and self.events[0][0] < until_ps:
            self.land(heapq.heappop(self.events))
        outbox = [self.batch(peer) for peer in range(self.count)]
        if self.trouble and self.sent:
            getattr(self, self.trouble)()
        return outbox

    def land(self, event):
        time_ps, token, node, left = event
        self.totals[node] = fold(self.totals.get(node, 0), time_ps, token)
        if left and (onward := hop(*event))[2] % self.count == self.index:
            heapq.heappush(self.events, onward)
        elif left:
            self.sent.append(onward)

    def batch(self, peer):
        events = [event for event in self.sent if event[2] % self.count == peer]
        packets, payloads = self.packets[peer, : len(events)], self.payloads[peer, : len(events)]
        for row, (time_ps, token, node, hops) in enumerate(events):
            packets[row] = time_ps, token, token, node, hops, 200
            payloads[row] = token % 256
        return Batch(packets, payloads)

    def lower_bound(self):
        next_ps = min((event[0] for event in self.events[:1] + self.sent), default=NEVER)
        return LowerBound(next_ps, len(self.events) + len(self.sent), self.failed)

    def report(self):
        return self.totals

    def held(self):
        return len(self.events)

    def pid(self):
        return os.getpid()

    def add_token(self, time_ps):
        if self.index == 0:
            heapq.heappush(self.events, (time_ps, 999, 0, 0))

    def evaluate(self, function):
        return function(self)

    def plan(self, index, trouble):
        """Have one shard call the method `trouble` whenever it sends."""
        if index == self.index:
            self.trouble = trouble

    def fail(self):
        self.failed = True

    def explode(self):
        raise KeyError("no such port")

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def stall(self):
        time.sleep(600)

    def misaddress(self):
        self.packets["node"] = NODES


def specs(roles, tokens=40, hops=30):
    return [Spec(role, partial(Toy, i, len(roles), tokens, hops)) for i, role in enumerate(roles)]


def totals(group):
    return {node: total for part in group.call(Toy.report) for node, total in part.items()}
