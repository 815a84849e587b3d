"""What it suggests when no healthy cluster has the rate of a series."""

import math
from collections.abc import Sequence

from twin.study.calibrate.collectives.bench import Bench, Settings
from twin.study.calibrate.collectives.series import Series
from twin.study.calibrate.results import Finding, listed, size_text
from twin.telemetry.wording import format_seconds
from twin.units import format_rate


def _nic_share(bench: Bench, series: Series, size: int, settings: Settings) -> float:
    """The share of its rate at which the twin's NIC gives the measured time."""
    shape, low, high = series.shape, 0.001, 1.0
    for _ in range(12):
        share = math.sqrt(low * high)
        slowed = {**settings, "nic_efficiency": share, "all_to_all_efficiency": share}
        is_slower = bench.estimate_s(shape, size, slowed) > series.times_s[size]
        low, high = (share, high) if is_slower else (low, share)
    return low


def _across_nodes(bench: Bench, series: Series, healthy: Sequence[Series], share: float) -> Finding:
    shape, fabric = series.shape, bench.fabric
    nic_bps = fabric.planes * fabric.link_rate_bps
    ratio = f"about {1 / share:.2g}:1"
    text = f"That is as if each NIC gave {format_rate(share * nic_bps)} of {format_rate(nic_bps)}. "
    sound = [each for each in healthy if each.shape.nodes > 1]
    as_wide = [each for each in sound if each.shape.ranks >= shape.ranks]
    new_hosts = sorted(series.hosts - {host for each in sound for host in each.hosts})
    is_named = series.hosts and all(each.hosts for each in sound)
    if shape.op == "all_to_all" and as_wide:
        return Finding(
            "oversubscription",
            f"{text}Since {as_wide[0].shape} is as fast as it should be, this suggests "
            f"oversubscription of {ratio} or more between the leaves, which rings and trees mostly "
            "avoid. If the fabric has none, look at routing, congestion control and PXN.",
        )
    if sound and not (is_named and not new_hosts):
        among = f", among {listed(new_hosts, 4)}" * bool(is_named)
        return Finding(
            "slow host or oversubscription",
            f"{text}Since {sound[-1].shape} is as fast as it should be, this suggests one slow "
            f"host or NIC{among}, or oversubscription of {ratio} on the further paths. Tests of "
            "pairs of hosts tell these apart.",
        )
    if sound:
        return Finding(
            "oversubscription",
            f"{text}Its hosts are all fast in other tests, so this suggests oversubscription of "
            f"{ratio}, or collisions of flows between the leaves.",
        )
    return Finding(
        "slower NICs, slow host or oversubscription",
        f"{text}This suggests NICs that are slower or fewer than the scenario's, "
        f"oversubscription of {ratio}, or one slow host. Tests of pairs of hosts tell these apart. "
        "For other NICs, give both `fabric.planes` and `fabric.link_rate`, whose product is a "
        "NIC's rate.",
    )


def diagnose(
    bench: Bench, series: Series, size: int, healthy: Sequence[Series], settings: Settings
) -> Finding:
    """`settings` are those that were fitted to the `healthy` series."""
    measured_s, ours_s = series.times_s[size], bench.time_s(series.shape, size, settings)
    if measured_s < ours_s:
        is_across = series.shape.nodes > 1
        keys = "`fabric.planes` x `fabric.link_rate`" if is_across else "`fabric.nvlink_rate`"
        found = Finding(
            "faster links",
            f"That is beyond the scenario's links. Check {keys}, `fabric.gpus_per_node` and "
            "`fabric.system`. Switches that reduce (SHARP) would also do it, and are not modelled.",
        )
    elif series.shape.nodes == 1:
        found = Finding(
            "slow NVLink",
            "This suggests that the GPUs talk over PCIe, that NVLinks are down, that one GPU is "
            "slow, or that the NVLink domain is smaller than `fabric.gpus_per_node`.",
        )
    else:
        found = _across_nodes(bench, series, healthy, _nic_share(bench, series, size, settings))
    return found._replace(
        text=f"{listed(series.sources)}: {series.shape} took {format_seconds(measured_s)} at "
        f"{size_text(size)}, where the healthy twin takes {format_seconds(ours_s)}. {found.text} "
        "Nothing was fitted to it."
    )
