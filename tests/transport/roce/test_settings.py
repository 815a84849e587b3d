"""Each kind takes its own keys, and refuses what it would have to ignore."""

import pytest

from tests.transport.roce.cases import INCAST, KINDS, setting
from twin.scenario import ScenarioError, load, save
from twin.verbs import Cluster

_PLAIN = {"adaptive_retransmission": False}


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_scenario_is_the_same_and_has_no_key_of_mrc(kind, tmp_path):
    scenario = setting(kind, INCAST)
    path = save(scenario, tmp_path)
    assert load(path).model_dump() == scenario.model_dump()
    assert "evs" not in path.read_text()


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        ("dcqcn", {"keys": {"evs": 8}}, "is a key of mrc.*not of roce"),
        ("dcqcn", {"keys": {"timeout": 8}}, "did you mean ib_timeout"),
        ("static", {"keys": {"pfc": False}}, "is a key of roce, not of infiniband"),
        ("dcqcn", {"keys": {"congestion_control": "nscc"}}, "takes dcqcn or none"),
        ("pfc", {"keys": {"dcqcn_g": 0.5}}, "no effect without congestion_control: dcqcn"),
        ("lossy", {"keys": {"pfc_headroom": "1MB"}}, "no effect without pfc"),
        ("static", {"keys": {"reorder_wait": "1ms"}}, "no effect without routing: adaptive"),
        ("dcqcn", {"keys": {"early_timeout": "5s"}}, "less than ib_timeout"),
        ("dcqcn", {"keys": {"early_timeout_max": "5s"}}, "to below ib_timeout"),
        ("dcqcn", {"keys": {"early_timeout": "2ms", "early_timeout_max": "1ms"}}, "from early_"),
        ("dcqcn", {"keys": _PLAIN | {"early_timeout_max": "1ms"}}, "without adaptive_retrans"),
        ("dcqcn", {"keys": {"bonded": True}}, "no effect with one port"),
        ("dcqcn", {"fabric": {"trimming": True}}, "fabric.trimming: has no effect"),
        ("static", {"fabric": {"ecn_min": "1kB"}}, "fabric.ecn_min: has no effect"),
        ("static", {"fabric": {"queue": "5kB"}}, "with link credits"),
        ("dcqcn", {"clustermapper": True}, "needs MRC"),
    ],
)
def test_refusals(kind, changes, words):
    with pytest.raises(ScenarioError, match=words):
        setting(kind, INCAST, **changes)


def test_the_presets_give_the_defaults_and_a_key_beside_them_wins():
    def values(keys=(), **fabric):
        scenario = setting("dcqcn", INCAST, fabric=fabric, keys=keys)
        queues, transport = scenario.fabric, scenario.transport
        marks = queues.ecn_min_bytes, queues.ecn_max_bytes, transport.ecn_pmax
        return queues.shared_buffer_bytes, marks, transport.dcqcn_g, transport.dcqcn_hyper_bps

    nvidia = 158e6, (150e3, 1.5e6, 1), 5 / 1024, 50e6
    assert values() == values(nic="connectx-7", switch="spectrum-4") == nvidia
    cluster_c = {"nic": "pollara", "switch": "tomahawk-5"}
    assert values(**cluster_c) == (167e6, (2**20, 2**21, 0.05), 0.5, 300e6)
    own = values({"dcqcn_g": 0.25}, **cluster_c, ecn_min="1kB", shared_buffer="99MB")
    assert own == (99e6, (1000, 2**21, 0.05), 0.25, 300e6)
    assert values(queue="100kB")[1] == (8000, 80_000, 1)


@pytest.mark.parametrize("exponent", [1, 8, 9, 11, 12])
def test_the_first_waits_stay_within_a_short_timeout(exponent, tmp_path):
    scenario = setting("dcqcn", INCAST, keys={"ib_timeout": exponent})
    least_ps, most_ps = scenario.transport.first_waits_ps
    assert least_ps == min(2 * 10**9, 4096_000 << exponent) <= most_ps <= 4096_000 << exponent
    assert load(save(scenario, tmp_path)).model_dump() == scenario.model_dump()


@pytest.mark.parametrize(
    ("keys", "library", "qps"),
    [
        ({}, "nccl", 4),
        ({"bonded": True}, "nccl", 1),
        ({"qps_per_peer": 1}, "nccl", 1),
        ({}, "ideal", 1),
    ],
)
def test_nccl_gives_a_connection_a_qp_on_each_port_that_it_sees(keys, library, qps):
    settings = {"fabric": {"planes": 4}, "keys": keys, "workload": {"library": library}}
    assert (
        setting("dcqcn", {"op": "all_reduce", "size": "1MB"}, **settings).transport.qps_per_peer
        == qps
    )
    assert setting("dcqcn", INCAST, **settings).transport.qps_per_peer == 1


def test_verbs_are_mrcs_alone():
    with pytest.raises(ScenarioError, match="MRC"):
        Cluster(setting("dcqcn", INCAST))
