"""One fault is often reported several times: by both ends of a link, and in several files."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations

from twin.importers.evidence import BEFORE, NEVER, Outage
from twin.importers.inference.bursts import end_of, start_of
from twin.importers.placement.inventory import Inventory
from twin.io.device_names import WHOLE_NIC, PortId
from twin.io.times import SECOND_US

_SKEW_US = 2 * SECOND_US
"""Two devices' times for one change may differ by this much."""
_MOST_COMPARED = 32


def pair_ends(
    outages: list[Outage], inventory: Inventory, hints: dict[PortId, PortId]
) -> dict[PortId, PortId]:
    """Guesses which uncabled ports share a cable: they go down and come back together.

    `hints` has the device at the far end of some.
    """
    loose = sorted((each for each in outages if _is_loose(each, inventory)), key=start_of)
    counts = Counter(each.port for each in outages)
    matches: Counter[tuple[PortId, PortId]] = Counter()
    errors_us: Counter[tuple[PortId, PortId]] = Counter()
    for one, others in _candidates(loose, outages, inventory):
        middle = bisect_left(others, one.start_us, key=start_of)
        for other in others[max(0, middle - _MOST_COMPARED) : middle + _MOST_COMPARED]:
            error_us = max(abs(one.start_us - other.start_us), abs(one.end_us - other.end_us))
            if error_us <= _SKEW_US + max(one.margin_us, other.margin_us):
                matches[one.port, other.port] += 1
                errors_us[one.port, other.port] += error_us
    peers: dict[PortId, PortId] = {}
    for near, far in sorted(matches, key=lambda pair: (-matches[pair], errors_us[pair], pair)):
        mostly = 2 * matches[near, far] > min(counts[near], counts[far])
        hinted = (
            hints.get(near, far).device == far.device and hints.get(far, near).device == near.device
        )
        both_mapped = near in inventory.links and far in inventory.links
        if mostly and hinted and not both_mapped and near not in peers and far not in peers:
            peers[near], peers[far] = far, near
    return peers


def _candidates(
    loose: list[Outage], outages: list[Outage], inventory: Inventory
) -> Iterator[tuple[Outage, list[Outage]]]:
    """Each outage, with those of the ports that may be at its far end, in order of time."""
    by_role, wired_to = defaultdict(list), defaultdict(list)
    for each in loose:
        by_role[inventory.role(each.port.device)].append(each)
    for each in sorted((each for each in outages if each.port in inventory.wired), key=start_of):
        wired_to[inventory.peers[each.port].device].append(each)
    for roles in combinations(sorted(by_role, key=lambda role: (role != "t0", role)), 2):
        if inventory.layout.joins(*roles):
            yield from ((each, by_role[roles[1]]) for each in by_role[roles[0]])
    # A host may log a wired port under another name: ibp24s0 for mlx5_0.
    yield from ((each, wired_to[each.port.device]) for each in loose)


def _is_loose(outage: Outage, inventory: Inventory) -> bool:
    timed = (outage.start_us, outage.end_us) != (BEFORE, NEVER)
    port = outage.port
    return timed and port.name not in ("", WHOLE_NIC) and port not in inventory.peers


def merge(outages: list[Outage], element: Callable[[PortId], object]) -> list[Outage]:
    """Keeps, for each element, the most precise source's reports and what only others saw."""
    sources: defaultdict[object, defaultdict[tuple[int, PortId], list[Outage]]]
    sources = defaultdict(lambda: defaultdict(list))
    for each in outages:
        way = (each.port, each.side) if each.side else each.direction
        own = sources[element(each.port), each.kind, each.amount, way]
        own[each.margin_us, each.port].append(each)
    merged = []
    for reports in sources.values():
        kept: list[Outage] = []
        for key in sorted(reports, key=lambda key: (key[0], -len(reports[key]), key[1])):
            kept = _joined(kept + [each for each in reports[key] if not _confirms(each, kept)])
        merged += kept
    return merged


def _confirms(report: Outage, kept: list[Outage]) -> bool:
    """Whether it is one of those kept. If so, it fills in or widens that one's edges."""
    first = bisect_left(kept, report.start_us - _SKEW_US, key=end_of)
    last = bisect_right(kept, report.end_us + _SKEW_US + report.margin_us // 2, key=start_of) - 1
    is_finite = report.start_us != BEFORE and report.end_us != NEVER
    near = kept[first : last + 1] if report.is_assumed else []
    if any(each.port == report.port and not each.margin_us for each in near):
        return False  # One log tells of both, so they are two.
    if first != last:
        return first < last and is_finite
    known, slack_us = kept[first], _SKEW_US + report.margin_us
    start_us, end_us = known.start_us, known.end_us
    if (
        not is_finite
        and min(abs(report.start_us - start_us), abs(report.end_us - end_us)) > slack_us
    ):
        return False
    if known.is_assumed and not report.is_assumed and is_finite and report.end_us > end_us:
        kept[first] = known._replace(end_us=report.end_us, remark=report.remark, is_assumed=False)
        return True
    if report.is_assumed and end_us == NEVER:
        kept[first] = report._replace(port=known.port)
        return True
    if report.is_assumed and start_us != BEFORE:
        return True
    remark = report.remark if start_us == BEFORE else known.remark
    if start_us == BEFORE or BEFORE < report.start_us < start_us - slack_us:
        start_us = report.start_us
    if end_us == NEVER or end_us + slack_us < report.end_us < NEVER:
        end_us = report.end_us
    end_us = max(end_us, start_us)
    remark = remark or (report.remark if is_finite else "")
    kept[first] = known._replace(start_us=start_us, end_us=end_us, remark=remark)
    return True


def _joined(outages: list[Outage]) -> list[Outage]:
    """The outages in order, with those that overlap made one."""
    joined: list[Outage] = []
    for each in sorted(dict.fromkeys(outages), key=lambda each: (each.start_us, each.end_us)):
        if joined and _are_one(joined[-1], each):
            joined[-1] = joined[-1]._replace(end_us=max(joined[-1].end_us, each.end_us))
        else:
            joined.append(each)
    return joined


def _are_one(earlier: Outage, later: Outage) -> bool:
    """Two entries of one sheet or trace that give different causes are two faults."""
    one_source = (earlier.port, earlier.margin_us) == (later.port, later.margin_us)
    if one_source and earlier.margin_us and earlier.remark != later.remark:
        return False
    return later.start_us < earlier.end_us or later.start_us == earlier.start_us
