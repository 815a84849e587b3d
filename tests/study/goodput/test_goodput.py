import csv
import math

import pytest

import twin
from twin.scenario import ScenarioError
from twin.study.batch.runner import Hosting
from twin.study.compare.variants import Original
from twin.study.goodput import GoodputQuestion, goodput, load_rates
from twin.study.goodput.clusters import cluster
from twin.study.goodput.rates import Rate, elements
from twin.study.goodput.results import leads_from

JOB = """\
fidelity: hybrid
fabric: {gpus: 4, planes: 2}
workload:
  checkpoint_every: 60s
  restart_takes: 30s
  step: [{op: compute, time: 3s}, {op: all_reduce, size: 2MB}]
"""
RATES = """\
host: {element: gpu, mtbf_hours: 0.5}
cable: {element: nic_link, mtbf_hours: 4, lasts: 1h}
"""


@pytest.fixture
def job(tmp_path):
    (tmp_path / "rates.yaml").write_text(RATES)
    (tmp_path / "job.yaml").write_text(JOB)
    return tmp_path / "job.yaml"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_dead_nic_link_restarts_roce_and_not_mrc(job, tmp_path):
    question = GoodputQuestion(
        ["mrc", "roce"], [32, 4], [4], load_rates(tmp_path / "rates.yaml"), 1
    )
    answer = goodput(str(job), {}, question, Hosting(tmp_path / "out", local=True))
    faults = {
        (row["gpus"], row["transport"], row["fault"]): row
        for row in rows_of(answer.folder / "faults.csv")
    }
    mrc, roce = faults["32", "mrc", "cable"], faults["32", "roce", "cable"]
    assert (float(mrc["kills"]), float(roce["kills"])) == (0, 1)
    assert (float(mrc["per_day"]), float(roce["per_day"])) == pytest.approx((64 * 6, 32 * 6))
    assert float(roce["down_s"]) == pytest.approx(30 + 8 * 4.295, abs=3)
    shares = [float(row["goodput"]) for row in rows_of(answer.folder / "goodput.csv")]
    assert shares == sorted(shares, reverse=True)
    sprayed, hashed = answer.rows[::2], answer.rows[1::2]
    assert (leads_from(sprayed, hashed), leads_from(hashed, sprayed)) == (4, None)
    assert "mrc leads roce" in (answer.folder / "report.html").read_text(encoding="utf-8")


def test_the_weighting_agrees_with_hours_of_random_faults(job, tmp_path):
    rates = {"host": Rate(element="gpu", mtbf_hours=0.2)}
    answer = goodput(
        str(job), {}, GoodputQuestion(["mrc"], [4], [4], rates, 2), Hosting(tmp_path / "a", True)
    )
    faults = [{"kind": "down", "target": "gpu*", "at": "0s", "per_minute": 4 / 12, "for": "20s"}]
    hours = twin.load(job, {"workload.duration": "6h", "faults": faults})
    direct = twin.run(hours, tmp_path / "b", local=True).summary
    assert direct["restarts"] > 80
    assert answer.rows[0].goodput.mean == pytest.approx(direct["goodput"], abs=0.03)


@pytest.mark.parametrize(
    ("transport", "gpus", "kind", "planes"),
    [
        ("mrc", 131072, "multiplane", 8),
        ("roce", 2048, "multiplane", 1),
        ("roce", 4096, "clos3", 1),
        ("infiniband", 131072, "clos4", 1),
    ],
)
def test_a_cluster_has_the_fewest_tiers_that_its_switches_allow(transport, gpus, kind, planes):
    fabric = cluster(Original("growing-cluster", {}), transport, gpus).scenario.fabric
    assert (fabric.kind, fabric.planes, fabric.link_rate_bps) == (kind, planes, 800e9 / planes)


def test_every_link_and_switch_can_fail():
    sized = cluster(Original("growing-cluster", {}), "roce", 4096).scenario
    counts = [len(elements(sized, e)) for e in ("nic_link", "switch_link", "t0", "upper_switch")]
    assert counts[:3] == [4096, 2 * 4096, 4096 / 32]
    assert sum(counts[2:]) == sized.fabric.topology.switches


def test_a_rack_counts_the_hosts_of_the_job_and_not_its_spares():
    job = {"step": [{"op": "all_reduce", "size": "1MB"}], "gpus_used_per_node": 64}
    racks = {"fabric": {"system": "gb200-nvl72", "gpus": 144}, "workload": job}
    sized = cluster(Original("growing-cluster", racks), "mrc", 288).scenario
    assert elements(sized, "host").tolist() == [h for h in range(72) if h % 18 < 16]
    assert [len(elements(sized, each)) for each in ("gpu", "nic_link")] == [256, 256 * 8]


def test_the_shipped_rates_give_llama_3_its_interruptions():
    per_gpu_hour = sum(1 / load_rates()[name].mtbf_hours for name in ("host", "nic"))
    assert math.isclose(per_gpu_hour * 16384 * 54 * 24, 419 - 35, rel_tol=0.01)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: {element: spine, mtbf_hours: 1}", "'spine' is unknown"),
        ("a: {element: t0, mtbf_hours: 1}", "lasts: is missing"),
        ("a: {element: gpu, mtbf_hours: 0}", "must be a number"),
        ("{}", "empty"),
    ],
)
def test_bad_rates_are_refused(tmp_path, text, words):
    (tmp_path / "rates.yaml").write_text(text)
    with pytest.raises(ScenarioError, match=words):
        load_rates(tmp_path / "rates.yaml")
