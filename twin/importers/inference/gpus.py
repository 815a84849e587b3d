"""Turns Xids and DCGM's counters into the times for which a GPU or its host is out."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

import numpy as np

from twin.importers.counters import Quantity
from twin.importers.evidence import NEVER, GpuChange, GpuEvent, Outage, Readings
from twin.importers.inference.changes import ASSUMED_US
from twin.importers.inference.readings import curves_of
from twin.io.device_names import PortId

_FAILURES = {
    Quantity.NVLINK_FAILURES: "an NVLink had to be recovered",
    Quantity.ECC_FAILURES: "double-bit ECC error",
}


def counted_failures(gpu: PortId, readings: list[Readings]) -> Iterator[GpuEvent]:
    """These counters go back to 0 when the GPU is reset."""
    for each in readings:
        if each.counter.quantity in _FAILURES and any(each.values):
            for curve in curves_of([each], 0, []):
                text = f"{_FAILURES[each.counter.quantity]}, by {each.name}"
                for time_us in curve.times_us[1:][np.diff(curve.values) > 0].tolist():
                    yield GpuEvent(gpu, time_us, GpuChange.FAILED, text)
            times_us, values = np.array(sorted(zip(each.times_us, each.values, strict=True))).T
            for time_us in times_us[1:][(np.diff(values) < 0) & (values[1:] == 0)].tolist():
                yield GpuEvent(gpu, int(time_us), GpuChange.RECOVERED, "")


def gpu_outages(events: Iterable[GpuEvent], backs_us: Mapping[str, list[int]]) -> Iterator[Outage]:
    """A GPU that failed is out until it is reset, or its host is back from the next boot."""
    by_gpu = defaultdict(list)
    for event in events:
        by_gpu[event.port].append(event)
    for gpu, own in by_gpu.items():
        own += (
            GpuEvent(gpu, each, GpuChange.RECOVERED, "") for each in backs_us.get(gpu.device, [])
        )
        failed, quiet_us = None, -NEVER
        for event in sorted(own, key=attrgetter("time_us")):
            if event.change == GpuChange.FAILED:
                failed = failed or event
            elif failed and event.change == GpuChange.RECOVERED:
                yield Outage(gpu, failed.time_us, event.time_us, remark=failed.text)
                failed = None
            elif not failed and event.change == GpuChange.INTERRUPTED and event.time_us > quiet_us:
                quiet_us = event.time_us + ASSUMED_US
                yield Outage(gpu, event.time_us, quiet_us, remark=f"{event.text}, length assumed")
        if failed:
            yield Outage(gpu, failed.time_us, NEVER, remark=f"{failed.text}, never seen back")
