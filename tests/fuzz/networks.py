"""Draws a small fabric, and the settings of its NICs."""

from tests.fuzz.dice import size, time

TICK_PS = 1_024_000
HEADER_BYTES = 162
NEVER_GIVE_UP = 25


def _shape(dice):
    gpus = dice.pick(2, 3, 4, 5, 6, 7, 8, 9, 12, 13)
    shape = {"gpus": gpus, "planes": dice.pick(1, 1, 2, 2, 3, 4, 5, 6, 7, 8)}
    if dice.chance(0.12):
        return shape | {"t1_per_plane": 0}
    return shape | {
        "gpus_per_t0": dice.randint(1, min(gpus - 1, 6)),
        "t1_per_plane": dice.randint(1, 5),
        "links_per_pair": dice.pick(1, 1, 2, 3),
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


def _queues(dice, packet_bytes):
    queues = dice.some(0.25, trimming=False, ecn_last_hop=True, control_burst=dice.spread(1, 127))
    queues |= dice.some(0.15, control_queue=size(dice.spread(256, 4000)))
    queues |= dice.some(0.45, queue=size(dice.spread(packet_bytes, 12 * packet_bytes)))
    if dice.chance(0.2):
        alpha = dice.pick(0.25, 1, 1, 8)
        least_bytes = (packet_bytes + 1) * (1 + alpha) / alpha
        queues["shared_buffer"] = size(dice.spread(least_bytes, 10 * least_bytes) + 1)
        queues["shared_buffer_alpha"] = alpha
    if dice.chance(0.2):
        low_bytes = dice.randint(0, packet_bytes)
        queues["ecn_min"] = f"{low_bytes}B"
        queues["ecn_max"] = size(low_bytes + dice.spread(1, 8 * packet_bytes))
    return queues


def draw_mtu(dice):
    return dice.pick(256, 256, 1024, 4096, 4096, 8192, dice.randint(256, 8192))


def draw_fabric(dice, mtu_bytes):
    rate = {"link_rate": f"{dice.pick(10, 25, 37.3, 100, 100, 200, 800)}Gb/s"}
    return _shape(dice) | rate | _latencies(dice) | _queues(dice, mtu_bytes + HEADER_BYTES)


def draw_nodes(dice, gpus):
    if not dice.chance(0.25):
        return {}
    return {
        "gpus_per_node": dice.choice([n for n in range(2, gpus + 1) if gpus % n == 0])
    } | dice.some(
        0.6,
        nvlink_rate=f"{dice.spread(10, 900)}GB/s",
        nvlink_latency=time(dice.spread(100_000, 5_000_000)),
    )


def _windows(dice, mtu_bytes):
    settings = dice.some(
        0.3,
        qps_per_peer=dice.randint(2, 4),
        max_write=size(dice.spread(mtu_bytes, 20 * mtu_bytes)),
        mpr=dice.pick(1, 1, 2, 3, 5, 32),
        dynamic_mpr_pool=dice.spread(1, 16),
        max_write_imm=dice.spread(1, 16),
        sack_threshold=size(dice.spread(1, 2**22)),
        usids_per_address=dice.randint(2, 5),
    )
    first_psn = dice.pick(0, 2**24 - dice.spread(1, 300), 2**23 - 5, dice.randrange(2**24))
    return settings | {"mtu": mtu_bytes, "first_psn": first_psn}


def _paths(dice, planes, rtt_ps):
    settings = dice.some(
        0.3,
        backup_evs=planes * dice.randint(0, 3),
        probe_successes=dice.randint(1, 5),
        retire_after_failed_probes=dice.spread(1, 8),
        port_status_delay=time(dice.spread(1, 10) * rtt_ps * dice.random()),
    )
    if dice.chance(0.7):
        settings["evs"] = planes * dice.spread(1, 12)
        settings |= dice.some(0.3, ev_min_active=dice.randint(1, settings["evs"]))
    if dice.chance(0.6):
        period_ps = max(10**6, dice.spread(rtt_ps / 4, 4 * rtt_ps))
        settings["probe_period"] = time(period_ps)
        settings |= dice.some(0.5, probe_period_max=time(period_ps * dice.spread(1, 10)))
    return settings


def _retries(dice, fabric, rtt_ps):
    settings = dice.some(
        0.25,
        linear_retries=dice.randint(0, 7),
        loss_margin=time(dice.spread(rtt_ps / 8, 20 * rtt_ps)),
        tail_probe_after=time(dice.spread(rtt_ps / 4, 40 * rtt_ps)),
    )
    if dice.chance(0.7):
        settings["timeout"] = (dice.spread(rtt_ps / 2, 16 * rtt_ps) // TICK_PS).bit_length()
    settings["exponential_retries"] = dice.pick(NEVER_GIVE_UP, NEVER_GIVE_UP, 24, 18, 12, 12)
    if dice.chance(0.12):
        settings |= {"linear_retries": dice.randint(0, 2), "exponential_retries": dice.pick(0, 1)}
    if fabric.trimming:
        settings |= dice.some(0.1, count_trims=True)
    return settings


def _limits(dice, fabric, mtu_bytes, rtt_ps):
    settings = {}
    if dice.chance(0.2):
        settings["congestion_control"] = "none"
    elif dice.chance(0.25):
        settings["target_delay"] = time(dice.spread(rtt_ps / 20, 4 * rtt_ps))
    if dice.chance(0.2):
        rate_bps = fabric.planes * fabric.link_rate_bps * dice.uniform(0.1, 1.1)
        settings["receive_rate"] = f"{int(rate_bps)}b/s"
        settings["receive_buffer"] = size(dice.spread(mtu_bytes, 64 * mtu_bytes))
    if dice.chance(0.15):
        settings["qp_state"] = "1kB"
        settings["qp_memory"] = f"{dice.randint(1, 4)}kB"
        settings["qp_miss"] = time(dice.spread(1000, rtt_ps / 8))
    return settings


def _haste(dice, rtt_ps):
    """Timers far shorter than the round trip, which are legal, if unwise."""
    return dice.some(
        0.06,
        timeout=dice.randint(0, 2),
        loss_margin=time(dice.spread(1, rtt_ps / 8)),
        tail_probe_after=time(dice.spread(1, rtt_ps / 4)),
        probe_period="1us",
    )


def draw_transport(dice, fabric, mtu_bytes):
    rtt_ps = fabric.base_rtt_ps(mtu_bytes)
    return (
        _windows(dice, mtu_bytes)
        | _paths(dice, fabric.planes, rtt_ps)
        | _retries(dice, fabric, rtt_ps)
        | _limits(dice, fabric, mtu_bytes, rtt_ps)
        | _haste(dice, rtt_ps)
    )
