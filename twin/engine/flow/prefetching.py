"""Brings into the cache what the next batch of timers will touch. It changes no result.

In a large job, the end of a task follows a chain of rows that are all far apart: the task, its
successor, that one's flow, bundle, demands and resources. One event at a time, each row is a wait
for memory. Taking one link of the chain for the whole batch lets those waits overlap.
"""

from twin.engine.flow import jitter, timers
from twin.engine.flow.state import DUE, Model
from twin.jit import NONE, apart, inline
from twin.jit.intrinsics import prefetch_all, prefetch_row

_MOST_ROWS = 8
"""Of one list. The processor follows a longer one by itself."""


@inline
def _note(model: Model, end: int, row: int) -> int:
    """Add a row to `upcoming` if there is room, and return the new end."""
    model.upcoming[end] = row
    return min(end + 1, len(model.upcoming) - 1)


@inline
def _ending_tasks(model: Model) -> int:
    """A stream's tasks end soon after it, most often too soon to be in a later batch."""
    end = 0
    for place in range(model.timers.in_batch):
        owner = model.timers.batch[place].owner
        if owner < model.first_stream_timer:
            end = _note(model, end, owner)
        elif model.streams[owner - model.first_stream_timer].state != DUE:
            flow = model.flows[model.streams[owner - model.first_stream_timer].flow]
            for participant in range(min(model.bundles[flow.bundle].participants, _MOST_ROWS)):
                end = _note(model, end, model.participants[flow.first_participant + participant])
    for at in range(end):
        prefetch_all(model.tasks[model.upcoming[at]])
    return end


@inline
def _successors(model: Model, first: int, last: int) -> int:
    end = last
    for at in range(first, last):
        task = model.tasks[model.upcoming[at]]
        place = model.places[task.place]
        prefetch_all(model.cohorts[task.cohort])
        for row in range(place.first_successor, place.first_successor + place.successors):
            successor = model.upcoming[at] + model.successors[row]
            prefetch_all(model.tasks[successor])
            end = _note(model, end, successor)
    return end


@inline
def _jitter(model: Model, task: int) -> None:
    cohort = model.cohorts[model.tasks[task].cohort]
    row = jitter.row_of(model, task, cohort)
    if row == NONE:
        prefetch_row(model.members, cohort.first_member)
    else:
        prefetch_row(model.draws, row)


@inline
def _links(model: Model, first: int, last: int) -> int:
    end = last
    for at in range(first, last):
        index = model.upcoming[at]
        task = model.tasks[index]
        if task.waits == 1:
            prefetch_row(model.timers.places, index)
            if task.links:
                prefetch_row(model.links, task.first_link)
                for link in range(task.first_link, task.first_link + min(task.links, _MOST_ROWS)):
                    end = _note(model, end, link)
            else:
                _jitter(model, index)
    return end


@inline
def _flows(model: Model, first: int, last: int) -> None:
    for at in range(first, last):
        model.upcoming[at] = model.links[model.upcoming[at]] >> 1
        prefetch_all(model.flows[model.upcoming[at]])


@inline
def _bundles(model: Model, first: int, last: int) -> None:
    for at in range(first, last):
        flow = model.flows[model.upcoming[at]]
        prefetch_all(model.bundles[flow.bundle])
        prefetch_row(model.participants, flow.first_participant)


@inline
def _demands(model: Model, first: int, last: int) -> int:
    end = last
    for at in range(first, last):
        flow = model.flows[model.upcoming[at]]
        bundle = model.bundles[flow.bundle]
        if not bundle.is_private and bundle.demands <= _MOST_ROWS:
            prefetch_all(
                model.tasks[model.participants[flow.first_participant + bundle.participants - 1]]
            )
            for row in range(bundle.first_demand, bundle.first_demand + bundle.demands):
                prefetch_row(model.demands, row)
                end = _note(model, end, row)
    return end


@apart
def take_batch(model: Model) -> None:
    timers.take_batch(model.timers)
    tasks = _ending_tasks(model)
    successors = _successors(model, 0, tasks)
    flows = _links(model, tasks, successors)
    _flows(model, successors, flows)
    _bundles(model, successors, flows)
    for at in range(flows, _demands(model, successors, flows)):
        prefetch_all(model.solver.resources[model.demands[model.upcoming[at]].resource])
