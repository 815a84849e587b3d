"""Tells which series of Prometheus or Grafana hold a port's state, and what their values mean."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.importers.evidence import Evidence, FileStats, Samples
from twin.importers.readers.metrics.gray import read_gray
from twin.importers.readers.metrics.ports import labelled_port
from twin.importers.readers.metrics.prometheus import TimeSeries
from twin.io.device_names import PortId
from twin.io.files import InputFile

UP, DOWN, UNKNOWN = 1.0, 2.0, 4.0
STATES = {
    **{"up": UP, "down": DOWN, "testing": 3.0, "unknown": UNKNOWN},
    **{"dormant": 5.0, "notpresent": 6.0, "lowerlayerdown": 7.0},
}
"""IF-MIB's ifOperStatus. OpenConfig and Linux have the same words."""
_ENUM, _FLAG = set(STATES.values()), {0.0, 1.0}

# These match a name in lower case, without its underscores.
_OPER = r"oper(ational)?stat(us|e)"
_OPER_METRIC = re.compile(rf".*{_OPER}")
_FLAG_METRIC = re.compile(r".*(network|link|port|interface)(up|carrier)")
_STATE_METRIC = re.compile(r".*(network|link|port|interface)stat(us|e)")
_OPER_LABEL = re.compile(rf".*{_OPER}|(link|port|interface)stat(us|e)")

_INFINIBAND_ACTIVE = 4
_NO_STATES = "values that are not a port's state"


class _PortSeries(NamedTuple):
    port: PortId
    metric: str
    state: float | None
    """In a state set or an info metric: the state that holds while the value is 1."""
    times_us: NDArray[np.int64]
    values: NDArray[np.float64]
    is_host: bool


def read_series(
    file: InputFile, series: list[TimeSeries], evidence: Evidence, stats: FileStats
) -> None:
    """Adds one file's samples to the evidence. `join_samples` finds the outages in them."""
    by_metric = defaultdict(list)
    others = read_gray(file, series, evidence, stats)
    has_counters = len(series) > len(others) + stats.skipped.total()
    for each in others:
        found = _port_series(each)
        if isinstance(found, str):
            stats.skip(found)
        else:
            by_metric[found.metric].append(found)
    samples, state_sets = [], defaultdict(list)
    for family in by_metric.values():
        # A counter that happens to stay at 0 or 1 on one port gives itself away on another.
        holds_states = all(map(_holds_states, family))
        for found in family:
            if not holds_states:
                stats.skip(_NO_STATES)
                continue
            if found.is_host:
                evidence.hosts.add(found.port.device)
            if found.state is None:
                samples.append(_from_gauge(found, stats))
            else:
                state_sets[found.port, found.metric].append(found)
    samples += [_from_state_set(members, stats) for members in state_sets.values()]
    stats.used = len(series) - stats.skipped.total()
    if not (samples := [each for each in samples if len(each.times_us)]) and not has_counters:
        raise file.refusal(
            f"has no series of port states ({', '.join(stats.skipped) or 'all are unknown'}); it "
            "needs ifOperStatus or node_network_up, with labels or a legend like `leaf01 "
            "Ethernet8`, or a counter under its own name, such as ifInErrors"
        )
    for part in samples:
        evidence.covers(int(part.times_us[0]), int(part.times_us[-1]))
    evidence.samples += samples


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _port_series(series: TimeSeries) -> _PortSeries | str:
    """The series as one of a port's states, or the reason to skip it."""
    labels = {name.lower(): value for name, value in series.labels.items()}
    metric = _bare(labels.get("__name__", ""))
    values = np.asarray(series.values, np.float64)
    known = np.isfinite(values)
    if metric == "nodeinfinibandstateid":
        metric, values = "portup", (values >= _INFINIBAND_ACTIVE).astype(np.float64)
    try:
        state = _named_state(labels, metric) if np.isin(values[known], list(_FLAG)).all() else None
    except ValueError as reason:
        return str(reason)
    is_gauge = any(each.fullmatch(metric) for each in (_OPER_METRIC, _FLAG_METRIC, _STATE_METRIC))
    if metric and not is_gauge and state is None:
        return f"{labels['__name__'][:60]} is not a port's state"
    if isinstance(found := labelled_port(labels), str):
        return found
    if metric.endswith("ifoperstatus"):  # Its meaning is known, so an odd value is a bad sample.
        values = np.where(values == 0, DOWN, values) if state is None else values
        known = np.isin(values, [*_ENUM, 0])
    if not known.any():
        return "no values"
    times_us = np.asarray(series.times_us, np.int64)[known]
    return _PortSeries(found.port, metric, state, times_us, values[known], found.is_host)


def _named_state(labels: dict[str, str], metric: str) -> float | None:
    """The state in a label of a state set or an info metric, which have a series for each."""
    stem = metric.removesuffix("info")
    is_about_state = not metric or _OPER_METRIC.fullmatch(stem) or _STATE_METRIC.fullmatch(stem)
    if not is_about_state and stem == metric:
        return None
    words = {_bare(name): _bare(value) for name, value in labels.items() if value}
    for name, word in words.items():
        if _OPER_LABEL.fullmatch(name) or name == stem:
            state = float(word) if word in tuple("1234567") else STATES.get(word)
            if state is None or not (is_about_state or _OPER_LABEL.fullmatch(name)):
                raise ValueError(f"{name}={word[:20]} is not a port's state")
            return state
    if not metric and any(re.search("adminstat", name) for name in words):
        raise ValueError("an admin status, which is not a port's state")
    plain = (STATES.get(words.get(name, "")) for name in ("state", "status"))
    return next(filter(None, plain), None) if is_about_state else None


def _holds_states(series: _PortSeries) -> bool:
    """Whether the values are states. Only an oper status is IF-MIB's: InfiniBand's 1 is down."""
    values = set(np.unique(series.values).tolist())
    may_be_enum = not series.metric or _OPER_METRIC.fullmatch(series.metric) is not None
    return values <= _FLAG or (may_be_enum and values <= _ENUM)


def _from_gauge(series: _PortSeries, stats: FileStats) -> Samples:
    known = series.values != UNKNOWN
    is_guess = not series.metric and bool((series.values == 0).any())
    return Samples(series.port, series.times_us[known], series.values[known] == UP, stats, is_guess)


def _from_state_set(members: list[_PortSeries], stats: FileStats) -> Samples:
    times_us = np.unique(np.concatenate([each.times_us for each in members]))
    # Where no series is 1, the port is in one of the states that the export left out.
    exported = {each.state for each in members}
    states = np.full(len(times_us), DOWN if UP in exported else UP if DOWN in exported else UNKNOWN)
    newest = np.full(len(times_us), -1)
    for each in members:
        places = np.unique(np.searchsorted(times_us, each.times_us[each.values == 1]))
        # Prometheus may repeat a vanished series for five minutes, so the newer of two counts.
        since = np.maximum.accumulate(np.where(np.diff(places, prepend=-2) > 1, places, 0))
        is_newer = since > newest[places]
        states[places[is_newer]], newest[places[is_newer]] = each.state, since[is_newer]
    known = states != UNKNOWN
    return Samples(members[0].port, times_us[known], states[known] == UP, stats, False)
