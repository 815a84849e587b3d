"""The ports of a switch that lead to a NIC by a shortest path, in a fabric of two tiers."""

from twin.jit import I8, NONE, State, Table, inline, kernel


class NextHops(State):
    dead: Table[I8]
    planes: int
    nic_ports: int
    ports_per_plane: int
    t0s: int
    t1s: int
    downlinks: int
    parallel: int


@kernel
def _scan(hops: NextHops, switch: int, destination: int, wanted: int) -> tuple[int, int]:
    plane, place = divmod(switch, hops.t0s + hops.t1s)
    t0, downlink = divmod(destination, hops.downlinks)
    start, uplinks = hops.nic_ports + plane * hops.ports_per_plane, hops.t1s * hops.parallel
    width, found = hops.downlinks + uplinks, 0
    if hops.dead[destination * hops.planes + plane]:
        return 0, NONE
    if place == t0:
        return 1, start + t0 * width + downlink
    is_t1 = place >= hops.t0s
    first = start + place * width + hops.downlinks
    if is_t1:
        first = start + hops.t0s * width + ((place - hops.t0s) * hops.t0s + t0) * hops.parallel
    for index in range(hops.parallel if is_t1 else uplinks):
        far, leads_on = start + t0 * width + hops.downlinks + index - index % hops.parallel, is_t1
        for link in range(0 if is_t1 else hops.parallel):
            leads_on |= hops.dead[far + link] == 0
        if leads_on and not hops.dead[first + index]:
            if found == wanted:
                return found, first + index
            found += 1
    return found, NONE


@inline
def count(hops: NextHops, switch: int, destination: int) -> int:
    return _scan(hops, switch, destination, NONE)[0]


@inline
def nth(hops: NextHops, switch: int, destination: int, index: int) -> int:
    return _scan(hops, switch, destination, index)[1]
