"""Draws a transport of any kind, with its routing and the settings of its NICs."""

from tests.fuzz.dice import size, time

TICK_PS = 1_024_000
NEVER_GIVE_UP = 25

_CHOICES = {
    "mrc": {
        "routing": ("srv6", "srv6", "ecmp", "structured"),
        "congestion_control": ("nscc", "nscc", "nscc", "none"),
    },
    "uet": {
        "path_choice": ("oblivious", "bitmap", "reps", "mixed"),
        "congestion_control": ("nscc", "rccc", "both", "none"),
    },
    "roce": {
        "retransmission": ("go_back_n", "selective_repeat"),
        "congestion_control": ("dcqcn", "dcqcn", "none"),
        "pfc": (True, True, False),
    },
    "infiniband": {"routing": ("adaptive", "static"), "shield": (True, True, False)},
}
_UET_SHARES = (
    *("evs", "mpr", "max_write_imm", "sack_threshold", "loss_margin", "target_delay", "timeout"),
    *("linear_retries", "exponential_retries", "receive_rate", "receive_buffer"),
)
_OF_EV_TABLE = (
    *("backup_evs", "ev_min_active", "skip_for", "probe_period", "probe_period_max"),
    *("probe_successes", "retire_after_failed_probes", "skip_for_max"),
)


def draw_policy(dice, transport):
    """Now and then gives MRC another policy than its EV table, and drops the table's keys."""
    if transport["kind"] != "mrc" or dice.chance(0.7):
        return transport
    kept = {key: value for key, value in transport.items() if key not in _OF_EV_TABLE}
    return kept | {"path_choice": dice.choice(_CHOICES["uet"]["path_choice"])}


def draw_roce_nic(dice, transport, fabric):
    """What sets one RoCE NIC apart from another: its timer, a bond, and the rest of its DCQCN."""
    if transport["kind"] != "roce":
        return transport
    keys = {"adaptive_retransmission": dice.chance(0.7)}
    if keys["adaptive_retransmission"] and "early_timeout" in transport:
        keys |= dice.some(
            0.5, early_timeout_max=time(2 * TICK_PS << transport.get("ib_timeout", 20))
        )
    if fabric.planes > 1:
        keys |= dice.some(0.4, bonded=True)
    if transport["congestion_control"] == "dcqcn":
        counter = dice.pick(0, size(dice.spread(100, 10**6)))
        keys |= dice.some(0.3, dcqcn_first_alpha=dice.pick(0.001, 1), dcqcn_byte_counter=counter)
    return transport | keys


def draw_mrc_nic(dice, transport, rtt_ps):
    """MRC's clocks beside its timer. Most remaps are short enough to overlap with a storm."""
    if transport["kind"] != "mrc":
        return transport
    keys = dice.some(0.5, resend_margin=time(dice.spread(rtt_ps / 4, 20 * rtt_ps)))
    keys |= dice.some(0.3, skip_for_max=dice.pick(0, time(dice.spread(rtt_ps, 100 * rtt_ps))))
    if transport["congestion_control"] == "nscc":
        keys |= dice.some(0.3, min_window=dice.pick("0.01%", "30%", "100%"))
    if dice.chance(0.2):
        keys["remap_time"] = 0
    elif dice.chance(0.85):
        remap_ps = dice.spread(1000, 4 * rtt_ps)
        keys["remap_time"] = time(remap_ps)
        keys |= dice.some(0.5, remap_limit=time(remap_ps * dice.spread(1, 8)))
    return transport | keys


def draw_choices(dice, kind, fabric, mtu_bytes):
    """The keys that decide which others the transport and the fabric's queues take."""
    chosen = {key: dice.choice(options) for key, options in _CHOICES[kind].items()}
    if chosen.get("routing") == "structured" and not fabric.topology.is_fat_tree:
        chosen["routing"] = "ecmp"
    return {"kind": kind, "mtu": mtu_bytes} | chosen


def _common(dice, mtu_bytes, rtt_ps):
    settings = dice.some(
        0.3,
        qps_per_peer=dice.randint(2, 4),
        max_write=size(dice.spread(mtu_bytes, 20 * mtu_bytes)),
    )
    if dice.chance(0.15):
        settings["qp_state"] = "1kB"
        settings["qp_memory"] = f"{dice.randint(1, 4)}kB"
        settings["qp_miss"] = time(dice.spread(1000, rtt_ps / 8))
    first_psn = dice.pick(0, 2**24 - dice.spread(1, 300), 2**23 - 5, dice.randrange(2**24))
    return settings | {"first_psn": first_psn}


def _routing(dice, fabric, chosen, rtt_ps):
    def delay():
        return dice.pick(0, *[time(dice.spread(rtt_ps / 4, 40 * rtt_ps))] * 9)

    if chosen.get("routing") == "srv6":
        fewest = max(2, fabric.topology.longest_path_links - 6)
        return dice.some(0.3, usids_per_address=dice.randint(fewest, max(fewest, 5)))
    # MRC probes all the while, so it would be dear to wait for the default of 400 ms.
    settings = dice.some(1 if chosen["kind"] == "mrc" else 0.85, converge_after=delay())
    if chosen.get("shield", True):
        settings |= dice.some(0.8, reroute_after=delay())
    if chosen.get("shield"):
        settings |= dice.some(0.8, shield_notify_after=delay())
    return settings


def _windows(dice):
    return dice.some(
        0.3,
        mpr=dice.pick(1, 1, 2, 3, 5, 32),
        dynamic_mpr_pool=dice.spread(1, 16),
        max_write_imm=dice.spread(1, 16),
        sack_threshold=size(dice.spread(1, 2**22)),
    )


def _paths(dice, planes, rtt_ps):
    settings = dice.some(
        0.3,
        backup_evs=planes * dice.randint(0, 3),
        reverse_evs=planes * dice.randint(1, 4),
        skip_for=time(dice.spread(rtt_ps / 4, 4 * rtt_ps)),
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


def _limits(dice, fabric, chosen, rtt_ps):
    settings, mtu_bytes = {}, chosen["mtu"]
    if chosen["congestion_control"] in ("nscc", "both") and dice.chance(0.25):
        settings["target_delay"] = time(dice.spread(rtt_ps / 20, 4 * rtt_ps))
    if dice.chance(0.2):
        rate_bps = fabric.planes * fabric.link_rate_bps * dice.uniform(0.1, 1.1)
        settings["receive_rate"] = f"{int(rate_bps)}b/s"
        settings["receive_buffer"] = size(dice.spread(mtu_bytes, 64 * mtu_bytes))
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


def _mrc(dice, fabric, chosen, rtt_ps):
    return (
        _windows(dice)
        | _paths(dice, fabric.planes, rtt_ps)
        | _retries(dice, fabric, rtt_ps)
        | _limits(dice, fabric, chosen, rtt_ps)
        | _haste(dice, rtt_ps)
    )


def _uet(dice, fabric, chosen, rtt_ps):
    shared = _mrc(dice, fabric, chosen, rtt_ps).items()
    own = dice.some(0.2, header=size(dice.randint(32, 200)), ack=size(dice.randint(32, 200)))
    return own | {key: value for key, value in shared if key in _UET_SHARES}


def _connection(dice, fabric, chosen, rtt_ps):
    settings = dice.some(0.3, ack_every=dice.spread(1, 64), window=dice.spread(1, 300))
    settings |= dice.some(0.2, ib_retry_count=dice.randint(0, 7))
    timeout = 20
    if dice.chance(0.8):
        wait_ps = dice.spread(rtt_ps / 2, 200 * rtt_ps)
        settings["ib_timeout"] = timeout = max(1, (wait_ps // (4 * TICK_PS)).bit_length())
    if dice.chance(0.3):
        most_ps = min(20 * rtt_ps, 2 * TICK_PS << timeout)
        settings["early_timeout"] = time(dice.spread(TICK_PS, most_ps))
    if chosen.get("routing") == "adaptive" and dice.chance(0.7):
        settings["reorder_wait"] = time(dice.spread(TICK_PS, 20 * rtt_ps))
    return settings


def _dcqcn(dice, fabric, rtt_ps):
    def share(low, high):
        return f"{dice.spread(fabric.link_rate_bps * low, fabric.link_rate_bps * high)}b/s"

    return dice.some(
        0.3,
        cnp_gap=dice.pick(0, time(dice.spread(1000, 4 * rtt_ps))),
        dcqcn_g=dice.pick(0.001, 1 / 16, 1),
        dcqcn_alpha_period=time(dice.spread(1000, 4 * rtt_ps)),
        dcqcn_cut_period=dice.pick(0, time(dice.spread(1000, 4 * rtt_ps))),
        dcqcn_rise_period=time(dice.spread(TICK_PS, 4 * rtt_ps)),
        dcqcn_fast_rises=dice.randint(0, 5),
        dcqcn_additive=share(0.001, 0.5),
        dcqcn_hyper=share(0.001, 0.5),
        dcqcn_min_rate=share(0.01, 0.99),
    )


def _roce(dice, fabric, chosen, rtt_ps):
    settings = _connection(dice, fabric, chosen, rtt_ps)
    settings |= dice.some(0.3, ecn_pmax=f"{dice.randint(0, 100)}%")
    if chosen["pfc"]:
        settings |= dice.some(0.15, pfc_headroom=size(dice.spread(1, 8 * chosen["mtu"])))
    if chosen["congestion_control"] == "dcqcn":
        settings |= _dcqcn(dice, fabric, rtt_ps)
    return settings


_OWN_SETTINGS = {"mrc": _mrc, "uet": _uet, "roce": _roce, "infiniband": _connection}


def draw_settings(dice, fabric, chosen):
    rtt_ps = fabric.base_rtt_ps(chosen["mtu"])
    return (
        _common(dice, chosen["mtu"], rtt_ps)
        | _routing(dice, fabric, chosen, rtt_ps)
        | _OWN_SETTINGS[chosen["kind"]](dice, fabric, chosen, rtt_ps)
    )


def retry_waits_ps(transport):
    """The waits in a row without an answer after which a QP fails; None if it never gives up."""
    if not transport.sprays and transport.adapts_timeout:
        return [4 * TICK_PS << transport.ib_timeout] * max(1, transport.ib_retry_count)
    if not transport.sprays:
        return [4 * TICK_PS << transport.ib_timeout] * (transport.ib_retry_count + 1)
    if transport.exponential_retries == NEVER_GIVE_UP:
        return None
    doublings = [0] * transport.linear_retries + [*range(transport.exponential_retries + 1)]
    return [TICK_PS << transport.timeout + each for each in doublings]


def longest_remap_ps(transport):
    return transport.remap_limit_ps if transport.has_remaps else 0


def timeout_ps(transport):
    return TICK_PS << transport.timeout if transport.sprays else transport.ack_timeout_ps
