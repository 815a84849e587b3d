"""Walks a shard's lists, to show that each pooled row is either free or has exactly one owner."""

import numpy as np

from twin.engine.flow.state import FREE, MOVING
from twin.engine.packet.ranks import lines
from twin.fabric.flow_control.pfc_credits import BLOCK_BYTES, CREDITS, OFF
from twin.jit import NEVER, NONE
from twin.transport.ev.evs import ALL_GOOD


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
    heads = [*qps["oldest"], *qps["ends_head"], *completions]
    heads += [*part.ranks.tasks["early_head"], *part.ranks.tasks["due_head"]]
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


def _check_credit_lines(transport):
    """UET's receivers keep two lines of the senders that they owe credit."""
    links, lined = transport.rccc.queue_entries[:], []
    for number, (qp, length) in enumerate(
        transport.rccc.grant_queues[:][["head", "length"]].tolist()
    ):
        for _ in range(length):
            lined.append(2 * qp + number % 2)
            qp = int(links["behind"][lined[-1]])
    assert sorted(lined) == np.flatnonzero(links["is_queued"]).tolist(), "a sender left its line"


def _check_port_lines(transport):
    """A reliable connection that is ready waits in one line: its NIC's or its port's."""
    following, lined = transport.qps["next_ready"], []
    for line in (*transport.nics["ready"], *transport.roce.port_queues["qps"]):
        qp = int(line["head"])
        for _ in range(line["count"]):
            lined.append(qp)
            qp = int(following[qp])
    assert sorted(lined) == np.flatnonzero(transport.qps["is_ready"]).tolist(), "a QP left its line"


def check_nics(part):
    if part.transport.rccc.enabled:
        _check_credit_lines(part.transport)
    if len(part.transport.roce.port_queues):
        _check_port_lines(part.transport)
    _check_crossings(part.ranks.nvlink)
    _check_messages(part)
    _check_rings(part.transport)
    tables = part.transport.ev_tables[:]
    owned = [ALL_GOOD] * bool(len(part.transport.ev_counts)) + tables[tables != ALL_GOOD].tolist()
    _require_owned(part.transport.pools.ev_tables, owned, "EV tables")
    _require_owned(part.state.arrivals.slots, _expected(part.state.arrivals), "NIC slots")


def _queued(part, queue):
    slots, behind = [], part.state.queued["behind"]
    sizes = part.state.arrivals.packets["frame_bytes"]
    for slot, left_bytes in part.links.ports[:][[f"{queue}_head", f"{queue}_bytes"]].tolist():
        while left_bytes > 0:
            slots.append(slot)
            slot, left_bytes = int(behind[slot]), left_bytes - int(sizes[slot])
        assert left_bytes == 0, f"a {queue} queue's depth is not that of its packets"
    return slots


def _check_ingress(part, data):
    flow_control, packets = part.links.flow_control, part.state.arrivals.packets[:][data]
    sizes = packets["frame_bytes"].astype(np.int64)
    sizes += -sizes % (BLOCK_BYTES if flow_control.mode == CREDITS else 1)
    held = np.bincount(packets["port"] - part.links.first_port, sizes, len(flow_control.ports))
    assert (held == flow_control.ports["held_bytes"]).all(), (
        "a port counts bytes that are not queued"
    )
    assert flow_control.ports["has_turn"].sum() == part.state.schedulers["count"].sum(), (
        "a turn is lost"
    )


def check_switches(part):
    state, data = part.state, _queued(part, "data")
    owned = [*_expected(state.arrivals), *data, *_queued(part, "control")]
    _require_owned(state.arrivals.slots, owned, "switch slots")
    if state.shared_buffer_bytes:
        depths = part.links.ports["data_bytes"]
        used = np.bincount(state.switch_of_port[:], depths, len(state.buffered_bytes))
        assert (used == state.buffered_bytes[:]).all(), "a buffer counts bytes that are not queued"
    if part.links.flow_control.mode != OFF:
        _check_ingress(part, data)


def check_flow_model(model):
    streams = np.flatnonzero(model.streams["state"] != FREE)
    _require_owned(model.stream_slots, streams.tolist(), "streams")
    # A stream that waits out a stall has given its uses back.
    solver, moving = model.solver, np.flatnonzero(model.streams["state"] == MOVING)
    for heads, link in (
        (solver.variables["first_use"][moving], "next_of_variable"),
        (solver.resources["first_use"], "next"),
    ):
        uses = [row for head in heads for row in _chain(head, solver.uses[link])]
        _require_owned(solver.use_slots, uses, "uses of resources")
    timers = model.timers
    places, owners = timers.places[:], timers.heap["owner"]
    in_heap, in_batch = np.flatnonzero(places > 0), np.flatnonzero(places < 0)
    assert len(in_heap) == timers.in_heap, "a timer is lost"
    assert (owners[places[in_heap]] == in_heap).all(), "a timer is lost"
    assert in_batch.tolist() == sorted(timers.batch["owner"][: timers.in_batch]), "a timer is lost"
