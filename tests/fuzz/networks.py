"""Draws a small fabric of any kind."""

from tests.fuzz.cabling import draw_cabling
from tests.fuzz.dice import size, time

HEADER_BYTES = 162
_RATES_GBPS = (10, 25, 37.3, 100, 100, 200, 800)


def _rate(gbps):
    return f"{gbps}Gb/s"


def _uplinks(dice, rate_gbps):
    return dice.some(
        0.15,
        uplink_rate=_rate(rate_gbps * dice.pick(0.5, 2, 4)),
        uplink_latency=time(dice.spread(5_000, 3_000_000)),
    )


def _multiplane(dice):
    gpus = dice.pick(2, 3, 4, 5, 6, 7, 8, 9, 12, 13)
    shape = {"gpus": gpus, "planes": dice.pick(1, 1, 2, 2, 3, 4, 5, 6, 7, 8)}
    if dice.chance(0.12):
        return shape | {"t1_per_plane": 0}
    shape |= {
        "gpus_per_t0": dice.randint(1, min(gpus - 1, 6)),
        "t1_per_plane": dice.randint(1, 5),
        "links_per_pair": dice.pick(1, 1, 2, 3),
    }
    return shape | dice.some(0.15, t1_latency=time(dice.spread(5_000, 2_000_000)))


def _tiers(dice, tiers, rails=1):
    """The last T0, pod or group may be part full."""
    block = dice.randint(1, 3 if tiers < 4 else 2)
    shape = {"gpus_per_t0": block, "planes": dice.pick(1, 1, 1, 2, 2, 3)}
    block *= rails
    for key in ("gpus_per_pod", "gpus_per_group")[: tiers - 2]:
        shape[key] = block = block * dice.pick(1, 2, 2)
    shape["gpus"] = block + rails * dice.randint(1, max(1, min(2 * block, 20 - block) // rails))
    if dice.chance(0.25):
        shape = {"gpus": max(shape["gpus"], 2**tiers * rails // 2), "planes": shape["planes"]}
    shape |= dice.some(0.3, oversubscription=dice.pick(0.5, 1.5, 2, 3), links_per_pair=2)
    if tiers > 2:
        shape |= dice.some(
            0.15,
            core_links_per_pair=dice.randint(1, 2),
            core_latency=time(dice.spread(5_000, 5_000_000)),
            core_switch_latency=time(dice.spread(5_000, 2_000_000)),
        )
    return shape | dice.some(0.15, t1_latency=time(dice.spread(5_000, 2_000_000)))


def _rail(dice):
    tiers, rails = dice.pick(2, 3), dice.pick(2, 2, 3, 4)
    return _tiers(dice, tiers, rails) | {"tiers": tiers, "gpus_per_node": rails}


def _zcube(dice):
    n, k = dice.pick((2, 2), (3, 2), (3, 2), (4, 2), (2, 3), (2, 3), (3, 3), (2, 4))
    return {"n": n, "k": k}


_SHAPES = {
    "multiplane": _multiplane,
    "clos3": lambda dice: _tiers(dice, 3),
    "clos4": lambda dice: _tiers(dice, 4),
    "rail": _rail,
    "zcube": _zcube,
}


def _latencies(dice):
    latencies = dice.some(
        0.5,
        link_latency=time(dice.spread(5_000, 3_000_000)),
        switch_latency=time(dice.spread(5_000, 2_000_000)),
        nic_latency=time(dice.spread(200_000, 4_000_000)),
    )
    if dice.chance(0.1):
        latencies[dice.pick("link_latency", "switch_latency", "nic_latency")] = 0
    return latencies


def _ecn(dice, packet_bytes):
    low_bytes = dice.randint(0, packet_bytes)
    high_bytes = low_bytes + dice.spread(1, 8 * packet_bytes)
    return {"ecn_min": f"{low_bytes}B", "ecn_max": size(high_bytes)}


def draw_queues(dice, transport):
    kind, packet_bytes = transport["kind"], transport["mtu"] + 256
    queues = dice.some(0.25, control_burst=dice.spread(1, 127))
    queues |= dice.some(0.15, control_queue=size(dice.spread(256, 4000)))
    least_bytes = 2 * packet_bytes if kind == "infiniband" else transport["mtu"] + HEADER_BYTES
    queues |= dice.some(0.45, queue=size(dice.spread(least_bytes, 12 * packet_bytes)))
    if kind == "infiniband":
        return queues
    queues |= dice.some(0.25, trimming=False, ecn_last_hop=dice.chance(0.6))
    if dice.chance(0.2):
        alpha = dice.pick(0.25, 1, 1, 8)
        least_bytes = (packet_bytes + 1) * (1 + alpha) / alpha
        queues["shared_buffer"] = size(dice.spread(least_bytes, 10 * least_bytes) + 1)
        queues["shared_buffer_alpha"] = alpha
    return queues | (_ecn(dice, packet_bytes) if dice.chance(0.2) else {})


def draw_mtu(dice):
    return dice.pick(256, 256, 1024, 4096, 4096, 8192, dice.randint(256, 8192))


def draw_fabric(dice, kind):
    """The section, and for a cabled fabric the text of its table."""
    rate_gbps = dice.choice(_RATES_GBPS)
    section = {"kind": kind, "link_rate": _rate(rate_gbps)} | _latencies(dice)
    if kind == "cabled":
        keys, table = draw_cabling(dice, section["link_rate"])
        return section | keys, table
    shape = _SHAPES[kind](dice)
    has_uplinks = shape.get("t1_per_plane") != 0
    return section | shape | (_uplinks(dice, rate_gbps) if has_uplinks else {}), None


def draw_hosts(dice, section):
    """Hosts within the nodes, whose NICs are spread over T0s where the kind allows."""
    node = section.get("gpus_per_node", 1)
    if node == 1 or "file" in section or not dice.chance(0.6):
        return {}
    sizes = [n for n in range(1, node + 1) if node % n == 0]
    keys = {"gpus_per_host": dice.choice(sizes)}
    if section["kind"] == "multiplane" and section["t1_per_plane"]:
        return keys | dice.some(0.3, rails=dice.choice(sizes))
    return keys | ({"rails": node} if section["kind"] == "rail" else {})


def draw_nodes(dice, fabric):
    nvlink = dice.some(
        0.6,
        nvlink_rate=f"{dice.spread(10, 900)}GB/s",
        nvlink_latency=time(dice.spread(100_000, 5_000_000)),
    )
    if fabric.gpus_per_node > 1:
        return nvlink
    if fabric.wiring or not dice.chance(0.25):
        return {}
    sizes = [n for n in range(2, fabric.gpus + dice.chance(0.1)) if fabric.gpus % n == 0]
    return {"gpus_per_node": dice.choice(sizes)} | nvlink if sizes else {}
