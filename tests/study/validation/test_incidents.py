"""The incidents at their real length, on a small cluster."""

import pytest
from ruamel.yaml import YAML

from twin.scenario import first_comment, shipped
from twin.study.validation import INCIDENTS, markdown, validate
from twin.study.validation.runner import ScenarioRunner

SMALL = {"fabric.gpus": 32, "fabric.gpus_per_t0": 16, "fabric.gpus_per_node": 1}


def document(name):
    return YAML(typ="safe").load(shipped()[name])


@pytest.fixture
def rows_of(monkeypatch):
    load = ScenarioRunner.load

    def rows(name, size="128kB", compute="6s"):
        step = [{"op": "compute", "time": compute}, {"op": "all_reduce", "size": size}]
        workload = {"duration": document(name)["workload"]["duration"], "step": step}
        monkeypatch.setattr(
            ScenarioRunner, "load", lambda it: load(it, SMALL | {"workload": workload})
        )
        return validate([name], local=True)

    return rows


def figure(row):
    return float(row.twin.split()[0].rstrip("%"))


def test_one_job_serves_every_published_incident_and_no_constant_is_set():
    jobs = set()
    for name in INCIDENTS:
        data = document(name)
        assert "? Assumed: " in first_comment(shipped()[name])
        assert data["fidelity"] == "hybrid"
        assert "transport" not in data
        assert set(data["fabric"]) <= {"nic", "planes", "gpus", "gpus_per_node"}
        job = data["workload"] | {"duration": None}
        if name != "moe-131k":
            jobs.add((job.pop("global_batch") / data["fabric"]["gpus"], repr(job)))
    assert len(jobs) == 1


def test_a_t0_costs_the_ring_an_eighth_of_its_rate(rows_of):
    _, slowed, failures = rows_of("t0-reboot", "25GB")
    ring_s = 2 * 31 / 32 * 25e9 * 8 / 770e9
    assert figure(slowed) == pytest.approx(100 * (ring_s / 7) / (6 + ring_s * 8 / 7), rel=0.1)
    assert failures.met


def test_a_nic_without_ports_fails_a_qp(rows_of):
    """The flap lasts 10 s, so a QP must have data within 1.4 s to use up its 8.6 s of retries."""
    assert [row.met for row in rows_of("nic-transceiver-flap", compute="1s")] == [True]


@pytest.mark.parametrize("name", sorted(INCIDENTS.keys() - {"t0-reboot", "nic-transceiver-flap"}))
def test_an_incident_is_measured_and_its_misses_explained(rows_of, name):
    rows = rows_of(name)
    assert [row for row in rows if row.quantity == "The experiment runs"] == []
    assert [row for row in rows if row.met is False and not row.note] == []
    assumed = first_comment(shipped()[name]).partition("Assumed: ")[2].removesuffix(".")
    assert f"these are assumed: {assumed} |" in markdown(rows)
