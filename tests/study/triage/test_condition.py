import pytest

import twin
from twin.study.triage.condition import condition_of
from twin.study.triage.part import Part
from twin.units import SECOND

LOG = {"start": "2026-01-01T00:00:00Z", "workload.duration": "1000s"}
NAMES = {"names.optic": ["nic1/p0", "nic1/p1"], "fabric.gpus_per_host": 2}


def down(target, at_s, for_s=None):
    return {"kind": "down", "target": target, "at": f"{at_s}s", "for": for_s and f"{for_s}s"}


@pytest.fixture
def part(small):
    return lambda target, faults, **keys: Part(
        target, twin.load(small, {"faults": faults} | LOG | NAMES | keys)
    )


@pytest.mark.parametrize(
    ("target", "own", "rest"),
    [
        ("nic1/p0", ["nic1/p0"], ["nic1/p1", "gpu0", "p0-t1-*"]),
        ("optic", ["optic"], ["gpu0", "p0-t1-*"]),
        ("host0", ["optic", "gpu0"], ["p0-t1-*"]),
        ("spine-a", ["p0-t1-2"], ["optic", "gpu0", "p0-t1-0", "p0-t1-1", "p0-t1-3"]),
        ("host1", [], ["optic", "gpu0", "p0-t1-*"]),
    ],
)
def test_a_part_has_the_faults_within_it(part, target, own, rest):
    found = part(target, [{"kind": "slow", "target": ["optic", "gpu0", "p0-t1-*"], "factor": 0.5}])
    assert [name for fault in found.faults for name in fault.target] == own
    assert [name for fault in found.rest.faults for name in fault.target] == rest


def test_logged_outages_go_on_as_they_have_since_the_first(part):
    faults = [down(port, at, 4) for at in (200, 210, 600, 700) for port in ("nic1/p0", "nic1/p1")]
    condition = condition_of(part("optic", faults))
    (flaps,) = condition.recurring
    assert not condition.lasting and flaps.per_s == pytest.approx(4 / 800)
    assert [each.next_ps / SECOND for each in flaps.episodes] == [10, 390, 100, 300]


@pytest.mark.parametrize(("last_s", "is_dead"), [(950, False), (700, True)])
def test_a_log_that_ends_in_a_flap_leaves_no_dead_port(part, last_s, is_dead):
    faults = [down("nic1/p0", 100, 5), down("nic1/p0", 500, 5), down("nic1/p0", last_s)]
    condition = condition_of(part("nic1/p0", faults))
    assert (bool(condition.lasting), bool(condition.recurring)) == (is_dead, not is_dead)


def test_the_loss_of_the_last_samples_stands(part):
    loss = {"kind": "loss", "target": "nic1/p0", "for": "400s"}
    faults = [loss | {"at": "150s", "rate": 0.001}, loss | {"at": "550s", "rate": 0.01}]
    condition = condition_of(part("nic1/p0", faults))
    assert [(f.value, f.for_ps) for f in condition.lasting] == [(0.01, None)]
    assert not condition.recurring


def test_random_flaps_keep_their_rate_and_the_clusters_own_stay_out(part):
    flaps = {"kind": "down", "for": "1s", "per_minute": 3}
    found = part("nic1/p0", [flaps | {"target": "nic1/p0"}, flaps | {"target": "nic*/p0"}])
    (own,) = condition_of(found).recurring
    assert own.per_s == pytest.approx(3 / 60) and len(found.rest.faults) == 1


def test_a_spares_fault_is_at_the_place_that_it_took(part):
    keys = {"fabric.gpus_per_node": 4, "workload.gpus_used_per_node": 2}
    keys |= {"workload.checkpoint_every": "1s", "workload.restart_takes": "1s"}
    faults = [down("host0", 1), {"kind": "slow", "target": "gpu3", "factor": 0.5, "at": "9s"}]
    (fault,) = condition_of(part("gpu3", faults, **keys)).lasting
    assert fault.target == ("gpu1",)
