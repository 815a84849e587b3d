"""The reader of PyTorch profiler traces."""

import pytest

from tests import needs
from tests.workloads.profiles import NCCL, Profile
from twin.scenario.workload.kineto import open_kineto
from workloads.traces import TraceError
from workloads.traces.kineto_file import read_kineto

US = 10**6


def calls_of(profile):
    return read_kineto(profile.document(), "t.json").steps[0].calls


def test_a_step_has_what_it_launched_and_lasts_until_the_gpu_has_ended_that():
    profile = Profile()
    for number in range(3):
        profile.step(number, 100 * number, 100)
    profile.kernel(10, 20, 280)
    profile.kernel(110, 300, 250)
    profile.call("allreduce", 4096, 120, 550, 50)
    first, second = read_kineto(profile.document(), "t.json").steps
    assert (first.duration_ps, len(first.kernels), first.calls) == (300 * US, 1, [])
    assert (second.start_ps, second.duration_ps) == (300 * US, 300 * US)
    (call,) = second.calls
    assert (call.op, call.size_bytes, call.group) == ("all_reduce", 4096, (0, 1))
    assert (call.start_ps, call.duration_ps) == (550 * US, 50 * US)


@pytest.mark.parametrize(
    ("name", "op"),
    [
        ("_allgather_base", "all_gather"),
        ("reduce_scatter_tensor_coalesced", "reduce_scatter"),
        ("all_to_allv", "all_to_all"),
        ("_reduce_oop", "reduce"),
    ],
)
def test_a_size_is_the_whole_buffer(name, op):
    profile = Profile(world_size=8)
    profile.call(name, 8192, 1, 2, 3, group=[0, 2, 4, 6])
    assert [(c.op, c.size_bytes, c.group) for c in calls_of(profile)] == [(op, 8192, (0, 2, 4, 6))]


def test_a_list_of_ranks_that_was_cut_short_goes_on_as_it_began():
    profile = Profile(rank=3, world_size=512)
    profile.call("allreduce", 8192, 1, 2, 3, group=range(3, 512, 8))
    profile.events[-1]["args"]["Process Group Ranks"] = "[3, 11, 19, ..., 507]"
    assert calls_of(profile)[0].group == tuple(range(3, 512, 8))


def test_an_old_trace_has_its_sizes_in_the_shapes():
    profile = Profile(world_size=8)
    shapes = {"Input Dims": [[16, 4]], "Input type": ["c10::Half"]}
    profile.event("user_annotation", "nccl:_all_gather_base", 0, 5, **shapes)
    profile.kernel(1, 2, 3, NCCL, "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclWorkElem)")
    profile.kernel(9, 9, 3, NCCL, "ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem)")
    found = [(call.op, call.size_bytes) for call in calls_of(profile)]
    assert found == [("all_gather", 16 * 4 * 2 * 8), ("all_reduce", None)]


def test_the_sends_of_a_batch_share_the_kernel_after_them():
    profile = Profile(rank=2, world_size=8)
    profile.batch([("send", 64, 2), ("recv", 32, 0)], 5, 6, 7, group=[0, 2, 4, 6])
    found = [(c.op, c.size_bytes, c.peer, c.duration_ps) for c in calls_of(profile)]
    assert found == [("send", 64, 4, 7 * US), ("receive", 32, 0, 7 * US)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda events: events.pop(), "holds no GPU kernels"),
        (lambda events: events[-1].pop("dur"), "an event without 'dur'"),
        (lambda events: events[-1].update(dur=-1), "ends before it starts"),
        (lambda events: events[-1].update(ts="soon"), "is damaged"),
        (lambda events: events.append(events[-1] | {"pid": 1}), "kernels of 2 GPUs"),
    ],
)
def test_a_damaged_trace_is_refused(damage, message):
    profile = Profile()
    profile.kernel(1, 2, 3)
    damage(profile.events)
    with pytest.raises(TraceError, match=f"t.json: .*{message}"):
        read_kineto(profile.document(), "t.json")


def test_a_capture_of_resnet_50_reduces_each_of_its_weights_once_a_step():
    file = open_kineto(needs.sample("kineto/nccl_data.json.gz"))
    assert [step.number for step in file.steps] == [4, 5, 6]
    for step in file.steps:
        assert sum(c.size_bytes for c in step.calls if c.op == "all_reduce") == 4 * 25_557_032
