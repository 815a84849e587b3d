"""Hardware presets, the shared buffer and QP memory."""

import pytest

from tests.scenario.examples import refusal, scenario
from twin.scenario import load, save


def fabric(**keys):
    return scenario(fabric={"gpus": 64, **keys}).fabric


@pytest.mark.parametrize(
    ("keys", "planes", "gbps"),
    [
        ({"nic": "connectx-8"}, 8, 100),
        ({"nic": "connectx-8", "planes": 4}, 4, 200),
        ({"nic": "thor-ultra", "link_rate": "400Gb/s"}, 2, 400),
        ({"nic": "pollara"}, 4, 100),
        ({"nic": "pollara", "planes": 1, "link_rate": "400Gb/s"}, 1, 400),
    ],
)
def test_a_nic_sets_what_is_left_out(keys, planes, gbps):
    assert (fabric(**keys).planes, fabric(**keys).link_rate_bps) == (planes, gbps * 10**9)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"nic": "pollara", "planes": 8}, "4 x 100"),
        ({"nic": "connectx-8", "planes": 4, "link_rate": "100Gb/s"}, "must fit the NVIDIA"),
        ({"nic": "connectx8"}, "connectx-8"),
        ({"switch": "tomahawk5"}, "tomahawk-5"),
        ({"switch": "tomahawk-5", "gpus": 1024, "gpus_per_t0": 257}, "a T0 needs 514 ports"),
        ({"switch": "tomahawk-5", "gpus": 131073}, "a T1 needs 513 ports"),
        ({"switch": "spectrum-4", "link_rate": "1600Gb/s"}, "has 0"),
        ({"shared_buffer": "preset"}, "tomahawk-6"),
        ({"shared_buffer": "8kB"}, "less than a packet"),
        ({"shared_buffer_alpha": 2}, "no effect without shared_buffer"),
    ],
)
def test_hardware_that_does_not_fit_is_refused(keys, words):
    assert words in refusal(fabric={"gpus": 64, **keys})


def test_the_default_shape_fits_the_radix():
    assert fabric(gpus=131072, switch="tomahawk-5").gpus_per_t0 == 256
    assert fabric(gpus=2048, link_rate="800Gb/s").gpus_per_t0 == 128
    assert fabric(gpus=2048, link_rate="800Gb/s", switch="tomahawk-5").gpus_per_t0 == 32


def test_a_shared_buffer_sets_the_deepest_queue():
    assert fabric(shared_buffer="10MB").queue_bytes == 5 * 10**6
    assert fabric(shared_buffer="10MB", shared_buffer_alpha=4).queue_bytes == 8 * 10**6
    assert fabric(shared_buffer="10MB", queue="1MB").queue_bytes == 10**6
    assert fabric(shared_buffer="preset", switch="tomahawk-6").shared_buffer_bytes == 267 * 10**6


def test_a_deep_shared_buffer_does_not_slow_loss_detection():
    shared = scenario(fabric={"gpus": 64, "shared_buffer": "267MB"})
    plain = scenario(fabric={"gpus": 64, "trimming": False})
    assert shared.transport.loss_margin_ps == plain.transport.loss_margin_ps


def test_qps_that_fit_fast_memory():
    assert scenario().transport.cached_qps == 2187
    transport = scenario(
        transport={"qp_state": "512B", "qp_memory": "1MiB", "qp_miss": "2us"}
    ).transport
    assert (transport.cached_qps, transport.qp_miss_ps) == (2048, 2 * 10**6)
    assert "transport.qp_miss" in refusal(transport={"qp_miss": "2ms"})


def test_presets_survive_saving(tmp_path):
    keys = {"nic": "pollara", "switch": "tomahawk-6", "shared_buffer": "preset"}
    original = scenario(fabric={"gpus": 64, **keys}, transport={"qp_memory": "1MB"})
    assert load(save(original, tmp_path)).model_dump() == original.model_dump()
