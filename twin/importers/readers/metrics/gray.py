"""Takes the series that tell of gray failures: counters, speeds and DCGM's errors of GPUs."""

import re
from collections import defaultdict
from itertools import groupby
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from twin.importers.counters import Counter, counter_named
from twin.importers.evidence import BEFORE, Evidence, FileStats, GpuChange, GpuEvent, gpu_port
from twin.importers.readers.metrics.ports import (
    LabelledPort,
    first_label,
    labelled_device,
    labelled_guid,
    labelled_node,
    labelled_port,
)
from twin.importers.readers.metrics.prometheus import TimeSeries
from twin.importers.readers.node_descriptions import described_node, guid_name, lid_name, port_of
from twin.importers.wording import listed
from twin.importers.xids import judge_xid
from twin.io.device_names import PortId
from twin.io.files import InputFile
from twin.io.times import SECOND_US

_KINDS = ("direction", "type", "method", "counter", "stat")
"""Labels whose values end a metric's name, as in receive_errs{type="discard"}."""
_RATE = re.compile(
    r"(?i)^i?rate\((?:\w+:)?|:i?rate\w*$|[ _(]+(?:rate|per ?sec(?:ond)?|pps)\)?$|/s$"
)
_LAST_XID, _XIDS_IN_WINDOW = "DCGM_FI_DEV_XID_ERRORS", "DCGM_EXP_XID_ERRORS_COUNT"
_BLANK = 2**63 - 2**12
"""DCGM gives values from here up where it has none."""


def counter_in(name: str) -> tuple[Counter | None, bool]:
    """The counter that a metric's name or a legend's words name, and whether it is per second."""
    bare = _RATE.sub("", name)
    if counter := counter_named(name):
        return counter, False
    return counter_named(bare.rpartition(":")[2]) if bare != name else None, True


def read_gray(
    file: InputFile, series: list[TimeSeries], evidence: Evidence, stats: FileStats
) -> list[TimeSeries]:
    """Returns the series that are of another kind."""
    others = []
    xids: defaultdict[PortId, list[tuple[int, float]]] = defaultdict(list)
    for each in series:
        labels = {name.lower(): value for name, value in each.labels.items()}
        name = labels.get("__name__", "")
        kinds = [labels[label] for label in _KINDS if labels.get(label)]
        counter, is_rate = counter_in(
            name := "_".join([name.removesuffix("_total"), *kinds]) if kinds else name
        )
        is_xid = name.upper().startswith((_LAST_XID, _XIDS_IN_WINDOW))
        if name.startswith("infiniband") and name.endswith("_info") and _learn(labels, evidence):
            continue
        if not (counter or is_xid):
            others.append(each)
            continue
        found = _gpu(labels, evidence) if name.upper().startswith("DCGM") else labelled_port(labels)
        values = np.asarray(each.values, np.float64)
        known = (values >= 0) & (values < _BLANK)
        if isinstance(found, str) or not known.any():
            stats.skip(found if isinstance(found, str) else "no values")
            continue
        times_us, values = np.asarray(each.times_us, np.int64)[known], values[known]
        evidence.covers_samples(times_us[[0, -1]])
        evidence.hosts.update([found.port.device] * found.is_host)
        if counter is None:
            codes = values if _LAST_XID in name.upper() else (values > 0) * _code(labels)
            xids[found.port] += zip(times_us.tolist(), codes.tolist(), strict=True)
            continue
        _learn(labels, evidence)
        if is_rate:
            values = np.cumsum(values * np.diff(times_us, prepend=times_us[0]) / SECOND_US)
            counter = counter._replace(wraps=False, tops=())
        elif not counter.quantity.is_gauge and _is_no_counter(values, counter, "legend" in labels):
            raise file.refusal(
                f"{name[:80]} of {found.port} rises and falls, or has fractions, so it is no "
                "counter. Export the counter itself, with no rate() or increase(), or end the "
                "legend of a rate() with `per second`."
            )
        readings = evidence.readings_of(found.port, name, counter, repr(sorted(labels.items())))
        readings.times_us.extend(times_us.tolist())
        readings.values.extend(values.tolist())
    _read_xids(xids, evidence)
    return others


def _is_no_counter(values: NDArray[np.float64], counter: Counter, is_by_legend: bool) -> bool:
    steps = np.diff(values)
    falls = (steps < 0) & ~(counter.wraps & (values[:-1] > 2**31))
    is_a_burst = is_by_legend and values[0] == values[-1] == 0 and values.any()
    is_jumpy = falls.sum() > max(2, np.count_nonzero(steps) / 4)
    return bool(is_a_burst or is_jumpy or (values % 1).any())


def _learn(labels: dict[str, str], evidence: Evidence) -> bool:
    """Takes a node's name and a port's far end, where an exporter of a subnet gives them."""
    if not ((guid := labelled_guid(labels)) and (node := labelled_node(labels))):
        return False
    if node.device != guid_name(guid):
        evidence.nodes[guid_name(guid)] = node
    if labels.get("lid", "").isdigit():
        evidence.nodes[lid_name(int(labels["lid"]))] = node
    number, far = (
        first_label(labels, ("local_port", "port")),
        first_label(labels, ("remote_name", "uplink")),
    )
    if number and far and (far_number := first_label(labels, ("remote_port", "uplink_port"))):
        far_guid = labelled_guid({"guid": first_label(labels, ("remote_guid", "uplink_guid"))})
        evidence.far_ends[port_of(node, number)] = port_of(
            described_node(far, far_guid), far_number
        )
    return True


def _gpu(labels: dict[str, str], evidence: Evidence) -> LabelledPort | str:
    host, index = labelled_device(labels), labels.get("gpu", "")
    if not (host and re.fullmatch("[0-9]{1,3}", index)):
        return "no host and GPU in its name"
    if address := re.fullmatch(
        r"[0-9a-f]*([0-9a-f]{4}:\w\w:\w\w)\.0", labels.get("pci_bus_id", "").lower()
    ):
        evidence.gpu_indices[gpu_port(host, address[1])] = int(index)
    return LabelledPort(gpu_port(host, index), True)


def _code(labels: dict[str, str]) -> int:
    return int(code) if re.fullmatch("[0-9]{1,4}", code := labels.get("xid", "")) else 0


def _read_xids(xids: dict[PortId, list[tuple[int, float]]], evidence: Evidence) -> None:
    """The value is a GPU's latest Xid. It stays until the next, or until DCGM starts again."""
    first_us = min((min(own)[0] for own in xids.values()), default=0)
    has_history = any(max(own)[0] > first_us for own in xids.values())
    stale = set()
    for gpu, samples in xids.items():
        before = set[int]()
        for time_us, own in groupby(sorted(samples), key=itemgetter(0)):
            codes = {int(code) for _, code in own} - {0}
            since_us = BEFORE if time_us == first_us else time_us
            for code in sorted(codes - before):
                change, text = judge_xid(code)
                if not change:
                    evidence.harmless_xids.add(code)
                elif since_us == BEFORE and (has_history or change == GpuChange.INTERRUPTED):
                    stale.add(gpu)
                else:
                    evidence.gpu_events.append(GpuEvent(gpu, since_us, change, text))
            if before and not codes:
                evidence.gpu_events.append(GpuEvent(gpu, time_us, GpuChange.RECOVERED, ""))
            before = codes
    if stale:
        evidence.note(
            f"The Xids of {listed(stale)} are older than the export, and DCGM keeps one after a "
            "reset. They are left out."
        )
