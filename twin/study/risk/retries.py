"""How long a QP with no path goes on trying, which is the time that routing has to find it one."""

from functools import singledispatch

from twin.scenario import Scenario
from twin.scenario.transport.multipath import MultipathSettings
from twin.scenario.transport.roce import RcSettings
from twin.scenario.transport.section import TransportSettings
from twin.units import MAX_TIME_PS, NS

_TICK_PS, _LONGEST_WAIT, _NEVER_GIVES_UP = 1024 * NS, 24, 25


def patience_ps(scenario: Scenario) -> int:
    """How long the job outlives a QP's last path: until the last retry, or the watchdog."""
    return min(last_retry_ps(scenario.transport), scenario.workload.timeout_ps)


@singledispatch
def last_retry_ps(transport: TransportSettings) -> int:
    """The time from a QP's last progress to its last retry."""
    raise NotImplementedError(transport.kind)


@last_retry_ps.register
def _(transport: MultipathSettings) -> int:
    if transport.exponential_retries == _NEVER_GIVES_UP:
        return MAX_TIME_PS
    doublings = [0] * transport.linear_retries + [*range(transport.exponential_retries)]
    return sum(_TICK_PS << min(transport.timeout + each, _LONGEST_WAIT) for each in doublings)


@last_retry_ps.register
def _(transport: RcSettings) -> int:
    full_ps, wait_ps, waits_ps = transport.ack_timeout_ps, transport.first_waits_ps[0], []
    while wait_ps < full_ps:
        waits_ps.append(wait_ps)
        wait_ps *= 2
    waits_ps += [full_ps] * transport.ib_retry_count
    while transport.adapts_timeout and sum(waits_ps) >= max(1, transport.ib_retry_count) * full_ps:
        waits_ps.pop()
    return sum(waits_ps)
