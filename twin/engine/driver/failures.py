"""The events that kill a job, put into words."""

from collections.abc import Sequence

from twin.engine.driver import stalls
from twin.engine.driver.faults import FaultFeed
from twin.engine.reports import OpenOp, QpFailure, Waiter
from twin.engine.results import Event
from twin.scenario import Scenario, format_time
from twin.transport.nic import records
from workloads import Program

CAUSES = {
    records.RETRIES_EXCEEDED: ("retries_exceeded", "it got no answer to {retries} retries"),
    records.NO_PATH: ("no_path", "it had no usable path through {retries} retries"),
    records.TOO_OFTEN_REFUSED: ("retries_exceeded", "one packet was NACKed on every retry"),
    records.UNEXPECTED_EVENT: ("unexpected_event", "the peer reported an unexpected event"),
    records.INVALID_REQUEST: ("invalid_request", "a request was invalid"),
    records.ACCESS_ERROR: ("access_error", "a Write missed the peer's registered memory"),
    records.NO_RECEIVE: ("no_receive", "a WriteImm found no receive posted"),
}


def qp_failure(failure: QpFailure, scenario: Scenario, faults: FaultFeed) -> Event:
    cause, words = CAUSES[failure.cause]
    source, destination = map(scenario.own_names.rank, (failure.rank, failure.peer))
    message = (
        f"The QP from {source} to {destination} failed at "
        f"{format_time(failure.time_ps)}: {words.format(retries=failure.retries)}. "
        + faults.in_force(failure.rank, failure.peer)
    )
    details = {"rank": failure.rank, "peer": failure.peer, "cause": cause}
    if failure.job:
        details["job"] = name = list(scenario.other_jobs)[failure.job - 1]
        message += f" That ends the job {name}, and no other."
    return Event(failure.time_ps, "qp_failure", message, details)


def stall(
    now_ps: int,
    timeout_ps: int,
    overdue: OpenOp | None,
    waiters: Sequence[Waiter],
    program: Program,
    faults: FaultFeed,
) -> Event:
    since, timeout = format_time(now_ps - timeout_ps), format_time(timeout_ps)
    what = f"The job stalled at {since} and made no progress for {timeout}"
    if overdue:
        op = f"{program.nodes[overdue.op].name} of step {overdue.step}"
        what = f"The job stalled in {op}, where rank {overdue.rank} spent {timeout} from {since}"
    message = f"{what}: {stalls.explain(waiters, program)}. {faults.in_force()}"
    return Event(now_ps, "stall", message, {"waiting_ranks": len(waiters)})
