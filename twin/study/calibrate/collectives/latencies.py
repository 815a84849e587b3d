"""Fits the latencies that hold for every call to the smallest sizes.

Those are quick to simulate, and their time is linear in each latency, piece by piece.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from twin.study.calibrate.collectives.bench import Bench, Settings
from twin.study.calibrate.collectives.selection import WORTH, Parameter, Selection, crosses, select
from twin.study.calibrate.collectives.series import Series
from twin.units import NS, SECOND, US

NIC_LATENCY = "nic_latency_ps"
"""An attribute of the fabric. It is only ever lowered, since `host_delay` can add to a hop."""
_HOST_DELAYS_PS, _NIC_LATENCIES_PS = (0, 5 * US, 100 * US), (300 * NS, 600 * NS, 1200 * NS)

WithNicLatency = Callable[[int], Bench]


def latency_parameters(bench: Bench) -> list[Parameter]:
    """Where the tests cannot tell them apart, the earlier is fitted: `launch_time` would also slow
    calls within a node, and a NIC's latency also sets the default size of queues."""
    found = [
        Parameter("host_delay_ps", 0, _HOST_DELAYS_PS[-1], crosses),
        Parameter("launch_time_ps", 0, 200 * US, lambda shape: True, 1.4 * WORTH),
    ]
    if (own_ps := bench.fabric.nic_latency_ps) > _NIC_LATENCIES_PS[0]:
        found.append(Parameter(NIC_LATENCY, _NIC_LATENCIES_PS[0], own_ps, crosses, 2 * WORTH))
    return found


def _excess(series: Series, bench: Bench, benches: WithNicLatency) -> Callable[[Settings], float]:
    """At the small size that the twin misses by the median, so that an outlier plays no part."""
    shape = series.shape
    by_lack = sorted(series.small, key=lambda n: series.times_s[n] - bench.time_s(shape, n, {}))
    size = by_lack[(len(by_lack) - 1) // 2]
    usual = {name: bench.settings[name] or 0 for name in ("host_delay_ps", "launch_time_ps")}
    usual[NIC_LATENCY] = bench.fabric.nic_latency_ps
    measured_s, own_s = series.times_s[size], bench.time_s(shape, size, {})
    delays_ps = sorted({usual["host_delay_ps"], *_HOST_DELAYS_PS * crosses(shape)})
    times_s = [bench.time_s(shape, size, {"host_delay_ps": each}) for each in delays_ps]
    nic_ps, saved_s = [usual[NIC_LATENCY]], [0.0]
    for each in reversed(_NIC_LATENCIES_PS if crosses(shape) and measured_s < own_s else ()):
        if each < nic_ps[0]:
            nic_ps.insert(0, each)
            saved_s.insert(0, own_s - benches(each).time_s(shape, size, {}))

    def excess(settings: Settings) -> float:
        keys = {**usual, **settings}
        ours_s = np.interp(keys["host_delay_ps"], delays_ps, times_s)
        ours_s += (keys["launch_time_ps"] - usual["launch_time_ps"]) / SECOND
        ours_s -= np.interp(keys[NIC_LATENCY], nic_ps, saved_s)
        return math.log(measured_s / max(ours_s, 1e-9))

    return excess


def fit_latencies(series: Sequence[Series], bench: Bench, benches: WithNicLatency) -> Selection:
    if not (small := [each for each in series if each.small]):
        return Selection(0, {}, {})
    excesses = [_excess(each, bench, benches) for each in small]
    acting = [p for p in latency_parameters(bench) if any(p.acts_on(each.shape) for each in small)]
    # A hop is either slower than the twin's or quicker, and the tests show only the sum.
    slower = [each for each in acting if each.name != NIC_LATENCY]
    quicker = [each for each in acting if each.name != "host_delay_ps"]
    found = (
        select(lambda keys: [each(keys) for each in excesses], ps, {}) for ps in (slower, quicker)
    )
    return min(found, key=lambda each: each.cost)
