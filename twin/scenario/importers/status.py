"""Sampled port states, from Prometheus or Grafana: downs are values, and reboots are gaps."""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from twin.scenario.importers.evidence import BEFORE, NEVER, Evidence, Outage, Tally
from twin.scenario.importers.files import InputFile
from twin.scenario.importers.naming import (
    Port,
    device_name,
    is_host_port,
    outside_fabric,
    port_name,
)
from twin.scenario.importers.prometheus import Series
from twin.scenario.importers.times import moment

UP, DOWN, _UNKNOWN = 1.0, 2.0, 4.0
_DOWN = {0.0, DOWN, 3.0, 5.0, 6.0, 7.0}
"""node_network_up's 0, and ifOperStatus's down, testing, dormant, absent and lower layer down."""
_STATE_METRIC = re.compile(r"(?i)oper_?stat|(network|link|port|interface)_(up|carrier|stat\w+)$")
_DEVICE_LABELS = ("hostname", "host", "sysname", "switch", "source", "node", "instance", "target")
_PORT_LABELS = ("ifname", "interface", "interface_name", "port", "ifdescr", "name", "device")


class _Track(NamedTuple):
    port: Port
    times_us: Sequence[int]
    values: Sequence[float]

    def samples(self) -> Iterator[tuple[int, bool]]:
        """Each time at which the state is known, and whether it is up."""
        pairs = zip(self.times_us, self.values, strict=True)
        return ((time_us, value == UP) for time_us, value in pairs if value == UP or value in _DOWN)


def read_states(file: InputFile, series: list[Series], evidence: Evidence, tally: Tally) -> None:
    tracks = []
    for each in series:
        track = _track(each, evidence)
        if isinstance(track, str):
            tally.skip(track)
        else:
            tracks.append(track)
    heard: defaultdict[str, set[int]] = defaultdict(set)
    for track in tracks:
        heard[track.port.device].update(time_us for time_us, _ in track.samples())
    if not heard:
        raise file.refusal(
            f"has no series of port states ({', '.join(tally.skipped)}); it needs ifOperStatus or "
            "node_network_up, with labels or a legend like `leaf01 Ethernet8`"
        )
    times = {device: sorted(each) for device, each in heard.items()}
    grid = sorted(set().union(*heard.values()))
    steps = Counter(b - a for each in times.values() for a, b in pairwise(each))
    step_us = steps.most_common(1)[0][0] if steps else 0
    evidence.covers(grid[0], grid[-1])
    evidence.last_heard_us |= {device: each[-1] for device, each in times.items()}
    if not any(UP in track.values for track in tracks):
        raise file.refusal("has no port that is ever up; export the metric without a filter")
    for track in _joined(tracks):
        evidence.sampled.add(track.port)
        if UP not in track.values:
            evidence.always_down.add(track.port)
            tally.skip("down throughout, so unused unless a map has it")
            continue
        for outage in _downs(track, step_us):
            evidence.add(outage)
    tally.used = len(series) - tally.skipped.total()
    _find_gaps(times, grid, step_us, evidence)


def _track(series: Series, evidence: Evidence) -> _Track | str:
    """Or the reason to skip the series."""
    labels = {name.lower(): value for name, value in series.labels.items()}
    metric = labels.get("__name__")
    if metric and not _STATE_METRIC.search(metric):
        return f"{metric[:60]} is not a port's state"
    port_label = next((name for name in _PORT_LABELS if labels.get(name)), None)
    choices = _DEVICE_LABELS if port_label == "device" else ("device", *_DEVICE_LABELS)
    device = next((device_name(labels[name]) for name in choices if labels.get(name)), None)
    if port_label is None and labels.get("ifindex"):
        labels, port_label = {"ifindex": f"ifindex{labels['ifindex']}"}, "ifindex"
    if not device or port_label is None:
        return "no device and port in its name"
    port = port_name(labels[port_label])
    is_host = port_label == "device" and is_host_port(port)
    if kind := outside_fabric(device, port, is_host):
        return kind
    values = {value for value in series.values if math.isfinite(value)} - {_UNKNOWN}
    if not values <= {UP, *_DOWN}:
        return "values that are not a port's state"
    if not values:
        return "no values"
    if is_host:
        evidence.hosts.add(device)
    return _Track(Port(device, port), series.times_us, series.values)


def _joined(tracks: list[_Track]) -> Iterator[_Track]:
    """A port goes on in a new series when one of its labels changes."""
    by_port = defaultdict(list)
    for track in tracks:
        by_port[track.port].append(track)
    for port, parts in by_port.items():
        if len(parts) == 1:
            yield parts[0]
            continue
        samples = sorted({sample for part in parts for sample in part.samples()})
        yield _Track(port, [at for at, _ in samples], [UP if up else DOWN for _, up in samples])


def _downs(track: _Track, step_us: int) -> Iterator[Outage]:
    since_us: int | None = None
    for index, (time_us, is_up) in enumerate(track.samples()):
        if not is_up and since_us is None:
            since_us = time_us if index else BEFORE
        elif is_up and since_us is not None:
            yield Outage(track.port, since_us, time_us, blur_us=step_us)
            since_us = None
    if since_us is not None:
        yield Outage(track.port, since_us, NEVER, blur_us=step_us)


def _find_gaps(
    times: dict[str, list[int]], grid: list[int], step_us: int, evidence: Evidence
) -> None:
    slack_us = step_us // 2
    blind = []
    for device, own in times.items():
        edges = pairwise([grid[0] - step_us, *own, grid[-1] + step_us])
        for start_us, end_us in ((a + step_us, b) for a, b in edges if b - a > step_us + slack_us):
            others = bisect_left(grid, end_us - slack_us) - bisect_left(grid, start_us - slack_us)
            if len(times) > 1 and 2 * others * step_us < end_us - start_us:
                blind.append(start_us)
            elif step_us:
                start_us = BEFORE if start_us == grid[0] else start_us
                end_us = NEVER if end_us > grid[-1] else end_us
                evidence.count_change(start_us)
                evidence.gaps.append(Outage(Port(device, ""), start_us, end_us, blur_us=step_us))
    if blind:
        evidence.note(
            f"No device has samples for a while from {moment(min(blind)):%Y-%m-%d %H:%M:%S} UTC. "
            "That is taken for a gap in the monitoring, not for a fault."
        )
