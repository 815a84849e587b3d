"""Walks a shard's lists, to show that each pooled row is either free or has exactly one owner."""

import numpy as np

from twin.engine.ranks import lines
from twin.jit import NEVER, NONE


def lent(slots):
    free = slots.free[: slots.free_count]
    assert len(np.unique(free)) == len(free), "a row was given back twice"
    return np.setdiff1d(np.arange(len(slots.free)), free)


def _require_owned(slots, owned, what):
    rows = lent(slots).tolist()
    assert sorted(owned) == rows, f"{len(rows)} {what} are lent, and {len(owned)} owned"


def _chain(head, following):
    rows = []
    while head != NONE:
        assert len(rows) < len(following), "a list runs in a circle"
        rows.append(int(head))
        head = following[head]
    return rows


def _expected(pool):
    return pool.pending["slot"][: pool.pending_count].tolist()


def _check_messages(part):
    nics, qps = part.transport.nics[:], part.transport.qps[:]
    completions = nics["completion_head"][nics["completion_ps"] != NEVER]
    heads = [*qps["oldest"], *qps["ends_head"], *part.ranks.tasks["early_head"], *completions]
    following = part.transport.messages["next"]
    owned = [row for head in heads for row in _chain(head, following)]
    _require_owned(part.transport.pools.messages, owned, "messages")


def _check_rings(transport):
    qps, pools = transport.qps[:], transport.pools
    assert not qps["ring_size"][qps["oldest"] == NONE].any(), "an idle QP has kept its ring"
    rings = qps[qps["ring_size"] > 0][["ring", "ring_size"]].tolist()
    for bits, head in enumerate(pools.free_rings[:].tolist()):
        rings += [(ring, 1 << bits) for ring in _chain(head, transport.sent["message"])]
    end = 0
    for start, length in sorted(rings):
        assert start == end, "rings overlap, or leave a gap"
        end += length
    assert end == pools.rings_end, "a ring is lost"


def _check_crossings(nvlink):
    unsent = nvlink.rows_in(lines.WAITING, lines.HELD)
    owned = [
        *nvlink.rows_in(lines.SENT, lines.ARRIVING),
        *unsent,
        *nvlink.crossings["far_end"][unsent],
    ]
    _require_owned(nvlink.slots, owned, "NVLink rows")


def check_nics(part):
    _check_crossings(part.ranks.nvlink)
    _check_messages(part)
    _check_rings(part.transport)
    tables = part.transport.qps["ev_table"]
    _require_owned(part.transport.pools.ev_tables, tables[tables != NONE].tolist(), "EV tables")
    _require_owned(part.state.arrivals.slots, _expected(part.state.arrivals), "NIC slots")


def check_switches(part):
    pool, ports = part.state.arrivals, part.links.ports[:]
    owned, behind, sizes = _expected(pool), part.state.queued["behind"], pool.packets["frame_bytes"]
    for queue in ("data", "control"):
        for slot, left_bytes in ports[[f"{queue}_head", f"{queue}_bytes"]].tolist():
            while left_bytes > 0:
                owned.append(slot)
                slot, left_bytes = int(behind[slot]), left_bytes - int(sizes[slot])
            assert left_bytes == 0, f"a {queue} queue's depth is not that of its packets"
    _require_owned(pool.slots, owned, "switch slots")
