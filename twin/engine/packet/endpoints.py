"""The NIC event loop: each NIC and its rank run through a whole round before the next NIC does.

That is exact, since they reach each other only through switches or NVLink, which both take longer.
Of one NIC's events at one instant, its own timers come first, then arrivals, completions, its
rank's timers, NVLink, and last sending.
"""

from twin.engine.packet import timers
from twin.engine.packet.ranks import agenda, nvlink, tasks
from twin.engine.packet.ranks.state import Ranks
from twin.engine.packet.timers import NicTimers
from twin.fabric.packet import Packet, is_data
from twin.fabric.switch import arrivals
from twin.fabric.switch.arrivals import Arrivals
from twin.jit import (
    I32,
    I64,
    NEVER,
    NONE,
    U8,
    State,
    Table,
    entry,
    inline,
    kernel,
    prefetch,
    unbound_entry,
)
from twin.jit.intrinsics import prefetch_all, prefetch_row
from twin.jit.slots import give
from twin.transport import hooks
from twin.transport.nic import pools
from twin.transport.nic.state import Transport

PAUSED = -1
_PREFETCH_AHEAD = 6


class Endpoints(State):
    transport: Transport
    ranks: Ranks
    arrivals: Arrivals
    alarms: NicTimers
    served: int
    """How many of the round's arrivals have been served."""
    visited: int
    """The place, among the NICs that have arrivals, of the one being served."""
    is_paused: bool


@entry
def admit(
    endpoints: Endpoints, packets: Table[Packet], payloads: Table[U8], rows: Table[I32]
) -> int:
    """Take in the packets that are addressed to this shard's NICs, and return how many.

    Only those in `rows` are looked at, unless it is empty.
    """
    transport, count = endpoints.transport, 0
    for place in range(len(rows) or len(packets)):
        index = arrivals.row_at(packets, rows, place)
        port = packets[index].port - transport.links.first_port
        if 0 <= port < len(transport.links.ports):
            slot = arrivals.hold(endpoints.arrivals, packets, payloads, index)
            nic = port // transport.settings.planes
            number = max(0, packets[index].qp - transport.nics[nic].qp_base)
            qp = min(transport.nics[nic].first_qp + number, len(transport.qps) - 1)
            arrivals.expect(endpoints.arrivals, slot, nic, port, qp)
            count += 1
    return count


@inline
def _prefetch_arrivals(transport: Transport, held: Arrivals, served: int) -> None:
    """Fetch what the next arrivals need, since the sweep is bound by memory latency.

    Records that point to others are fetched further ahead, so that following them does not wait.
    """
    if len(transport.qps) == 0:
        return
    far = held.due[min(served + 2 * _PREFETCH_AHEAD, held.due_count - 1)]
    prefetch_all(held.packets[far.slot])
    prefetch_all(transport.qps[far.target])
    hooks.prefetch_for_receiving(transport, far.target)
    prefetch_row(transport.bitmaps, far.target * transport.settings.bitmap_words)
    prefetch_row(transport.bitmaps, (far.target + 1) * transport.settings.bitmap_words - 1)
    near = held.due[min(served + _PREFETCH_AHEAD, held.due_count - 1)]
    qp, packet = transport.qps[near.target], held.packets[near.slot]
    prefetch_row(transport.paths.homes, qp.peer)
    if qp.ring_size and not is_data(packet):
        prefetch(pools.sent_record(transport, qp, qp.cack_psn + 1))
        prefetch(pools.sent_record(transport, qp, qp.cack_psn + 5))
        prefetch(pools.sent_record(transport, qp, qp.cack_psn + 9))
        hooks.prefetch_for_feedback(transport, qp, packet)


@inline
def _prefetch_nics(transport: Transport, ranks: Ranks, held: Arrivals, visited: int) -> None:
    last = held.busy_count - 1
    far = held.busy_groups[min(visited + 3, last)]
    prefetch_all(transport.nics[far])
    prefetch(ranks.ranks[far])
    for plane in range(transport.settings.planes):
        prefetch(transport.links.ports[far * transport.settings.planes + plane])
    nearer = transport.nics[held.busy_groups[min(visited + 2, last)]]
    if nearer.ready.count:
        prefetch_all(transport.qps[nearer.ready.head])
    coming = transport.nics[held.busy_groups[min(visited + 1, last)]]
    if coming.ready.count:
        pools.prefetch_for_sending(transport, transport.qps[coming.ready.head])


@inline
def _arrival_ps(endpoints: Endpoints, index: int) -> int:
    held = endpoints.arrivals
    if endpoints.served < held.due_count and held.due[endpoints.served].group == index:
        return held.due[endpoints.served].time_ps
    return NEVER


@inline
def _receive(endpoints: Endpoints, index: int, now_ps: int) -> None:
    held, transport = endpoints.arrivals, endpoints.transport
    _prefetch_arrivals(transport, held, endpoints.served)
    slot = held.due[endpoints.served].slot
    endpoints.served += 1
    payload = arrivals.payload_address(held, slot)
    hooks.receive(transport, transport.nics[index], held.packets[slot], payload, now_ps)
    give(held.slots, slot)


@kernel
def _run_nic(endpoints: Endpoints, index: int, end_ps: int) -> None:
    """Run one NIC's events in time order until `end_ps`, or until a pool runs short."""
    transport, ranks = endpoints.transport, endpoints.ranks
    nic, rank = transport.nics[index], ranks.ranks[index]
    while True:
        next_timer_ps, arrival_ps = hooks.next_timer_ps(nic), _arrival_ps(endpoints, index)
        completion_ps = nic.completion_ps if len(ranks.ops) else NEVER
        now_ps = min(
            next_timer_ps, arrival_ps, completion_ps, rank.wake_ps, rank.nvlink_ps, nic.send_ps
        )
        if now_ps >= end_ps or transport.pools.short:
            timers.set_alarm(endpoints.alarms, index, now_ps)
            return
        if next_timer_ps == now_ps:
            hooks.on_timer(transport, index, now_ps)
        elif arrival_ps == now_ps:
            _receive(endpoints, index, now_ps)
        elif completion_ps == now_ps:
            tasks.on_completion(ranks, transport, index, now_ps)
        elif rank.wake_ps == now_ps:
            tasks.on_time(ranks, transport, index, now_ps)
        elif rank.nvlink_ps == now_ps:
            nvlink.on_time(ranks, transport, index, now_ps)
        else:
            hooks.transmit(transport, nic, now_ps)


@unbound_entry
def sweep(endpoints: Endpoints, end_ps: int) -> int:
    """Simulate everything before `end_ps`, and return the time of the next event.

    Returns PAUSED when a pool has run short: refill it and call again.
    """
    held = endpoints.arrivals
    if not endpoints.is_paused:
        arrivals.collect(held, end_ps)
        endpoints.served = endpoints.visited = 0
    endpoints.is_paused = True
    pools.check_outbox(endpoints.transport)
    while not endpoints.transport.pools.short:
        if endpoints.served < held.due_count:
            index = held.due[endpoints.served].group
            endpoints.visited += held.busy_groups[endpoints.visited] != index
            _prefetch_nics(endpoints.transport, endpoints.ranks, held, endpoints.visited)
        else:
            index = timers.next_due(endpoints.alarms, end_ps)
        if index == NONE:
            endpoints.is_paused = False
            nvlink.book(endpoints.ranks, endpoints.transport, endpoints.alarms, end_ps)
            return min(held.earliest_ps, timers.earliest_ps(endpoints.alarms))
        _run_nic(endpoints, index, end_ps)
    return PAUSED


@entry
def launch(endpoints: Endpoints, job: int, first_step: int, last_step: int, now_ps: int) -> None:
    """Have a job's ranks, which must all have stopped, begin a step."""
    ranks = endpoints.ranks
    ranks.jobs[job].last_step = last_step
    for index in range(len(ranks.ranks)):
        rank = ranks.ranks[index]
        if rank.tasks and rank.job == job and first_step <= last_step:
            rank.step, rank.is_running = first_step, 1
            ranks.running += job == 0
            agenda.begin_step(ranks, index, now_ps)
            timers.ring_by(endpoints.alarms, index, now_ps)


@unbound_entry
def halt(endpoints: Endpoints, job: int, now_ps: int) -> None:
    """Stop a job's ranks, drop their work, and give them new QPs."""
    transport, ranks = endpoints.transport, endpoints.ranks
    for index in range(len(ranks.ranks)):
        rank = ranks.ranks[index]
        if rank.tasks and rank.job == job:
            if rank.is_running:
                agenda.stop(ranks, index, now_ps)
            for own in range(rank.first_task, rank.first_task + rank.tasks):
                pools.give_messages(transport, ranks.tasks[own].early_head)
                pools.give_messages(transport, ranks.tasks[own].due_head)
                ranks.tasks[own].early_head = ranks.tasks[own].due_head = NONE
            nvlink.drop_all(ranks, transport, index)
            hooks.reconnect(transport, transport.nics[index], now_ps)
            timers.ring_by(endpoints.alarms, index, now_ps)


@entry
def notify(endpoints: Endpoints, nics: Table[I64], now_ps: int) -> None:
    """Make the given NICs read their carrier and the denylist at `now_ps`."""
    for place in range(len(nics)):
        endpoints.transport.nics[nics[place]].changed_ps = now_ps
        timers.set_alarm(endpoints.alarms, nics[place], now_ps)


@entry
def set_speed(endpoints: Endpoints, index: int, speed: float, now_ps: int) -> None:
    """Set a GPU's compute speed. At speed 0 its NVLink goes down too."""
    agenda.set_speed(endpoints.ranks, index, speed, now_ps)
    nvlink.set_down(endpoints.ranks, endpoints.alarms, index, speed == 0, now_ps)
    timers.set_alarm(endpoints.alarms, index, now_ps)


@entry
def end_after(endpoints: Endpoints, last_step: int, now_ps: int) -> None:
    """Make `last_step` the last of job 0. Ranks that are already past it stop where they are."""
    ranks = endpoints.ranks
    ranks.jobs[0].last_step = last_step
    for index in range(len(ranks.ranks)):
        rank = ranks.ranks[index]
        if rank.is_running and rank.job == 0 and rank.step > last_step:
            agenda.stop(ranks, index, now_ps)
