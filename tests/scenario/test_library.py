"""The keys of a job's collective library."""

import pytest

from twin.scenario import ScenarioError, load, save

REDUCE = {"op": "all_reduce", "size": "1MB"}
EXCHANGE = {"op": "all_to_all", "size": "1MB"}
SERVERS = {"system": "hgx-h100", "gpus": 16}


def loaded(fabric=SERVERS, step=(REDUCE, EXCHANGE), **keys):
    return load({"fabric": fabric, "workload": {"step": list(step), **keys}})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"library": "ideal", "launch_time": "1us"}, "launch_time: needs `library: nccl`"),
        ({"library": "ideal", "step": [REDUCE | {"algorithm": "nvls"}]}, "needs `library: nccl`"),
        ({"library": "ideal", "step": [REDUCE | {"protocol": "ll"}]}, "needs `library: nccl`"),
        ({"pxn": False, "step": [REDUCE]}, "pxn: has no effect without an all-to-all"),
        ({"pxn": False, "fabric": {"gpus": 16}}, "one GPU per host"),
        ({"host_delay": "1us", "fabric": SERVERS | {"gpus": 8}}, "within one node"),
        ({"pxn": False, "nodes": 0}, "within one node"),
        ({"protocol": "ll", "step": [REDUCE | {"protocol": "ll128"}]}, "name their own"),
        ({"nvls_efficiency": 0.5, "step": [REDUCE | {"algorithm": "ring"}]}, "may use nvls"),
        ({"nvls_efficiency": 0.5, "fabric": SERVERS | {"system": "mi355x"}}, "has no NVLS"),
        ({"protocol": "ll", "step": [EXCHANGE]}, "has no effect on all-to-alls"),
        ({"nvls_efficiency": 0.5, "step": [EXCHANGE]}, "without an all-reduce"),
        ({"launch_time": "0s", "step": [{"op": "permutation", "size": "1MB"}]}, "for nothing"),
        ({"step": [REDUCE | {"algorithm": "nvls", "protocol": "ll"}]}, "nvls has only simple"),
        ({"step": [REDUCE | {"algorithm": "nvls"}], "protocol": "ll"}, "`protocol: simple`"),
        ({"step": [EXCHANGE | {"protocol": "ll"}]}, "follows from its size"),
        (
            {"step": [REDUCE | {"algorithm": "nvls"}], "fabric": SERVERS | {"system": "mi355x"}},
            "whose switch can reduce",
        ),
    ],
)
def test_a_key_that_could_not_act_is_refused(settings, message):
    with pytest.raises(ScenarioError, match=message):
        loaded(**settings)


@pytest.mark.parametrize("library", ["nccl", "ideal"])
def test_a_saved_scenario_loads_as_the_same(library, tmp_path):
    scenario = loaded(library=library)
    assert load(save(scenario, tmp_path)) == scenario
    assert ("launch_time" in (tmp_path / "scenario.yaml").read_text()) == (library == "nccl")
