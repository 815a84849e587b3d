import socket
import subprocess
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import twin
from tests import needs
from tests.telemetry.made_up import fault, steps_of, update
from twin.engine.results import Collective, Totals
from twin.telemetry.metrics import Metrics
from twin.telemetry.server import Endpoint, MetricsServer
from twin.telemetry.tally import Tally

MS = 10**9
RUN = 'night "7"'
BUSY = update(
    steps_of([MS, MS]),
    [Collective(0, 1, "all_reduce", MS // 4), Collective(1, 1, "all_reduce", MS // 2)],
    events=[fault(1), fault(2, event="repair"), fault(3)],
    totals=Totals(9, 9, (2000, 4000), {"data": 9, "lost": 2}, evs={"good": 120, "skip": 8}),
    active={"down": 1},
)


def scrape(*updates):
    tally = Tally()
    metrics = Metrics(RUN, ["down", "reboot"], tally)
    for each in updates:
        tally.add(each)
        metrics.publish(each)
    with MetricsServer(Endpoint(port=0)) as server:
        server.registry.register(metrics)
        with build_opener(ProxyHandler({})).open(server.url, timeout=30) as response:
            return response.read().decode()


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.mark.parametrize("updates", [[], [update()], [BUSY]], ids=["starting", "idle", "busy"])
def test_promtool_accepts_the_metrics(updates):
    command = [needs.program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=scrape(*updates), text=True, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_names_labels_and_values():
    found = samples(scrape(BUSY))
    assert {sample.labels.pop("run") for sample in found} == {RUN}
    values = {
        " ".join([sample.name, *(f"{k}={v}" for k, v in sample.labels.items())]): sample.value
        for sample in found
        if sample.name != "twin_step_duration_seconds_bucket"
    }
    assert values == {
        "twin_simulated_seconds_total": 0.002,
        "twin_steps_total": 2,
        "twin_step_duration_seconds_count": 2,
        "twin_step_duration_seconds_sum": 0.002,
        "twin_step_p50_seconds": 0.001,
        "twin_step_p99_seconds": 0.001,
        "twin_step_max_seconds": 0.001,
        "twin_collective_duration_seconds_count op=all_reduce": 2,
        "twin_collective_duration_seconds_sum op=all_reduce": 0.00075,
        "twin_delivered_bytes_total plane=p0": 2000,
        "twin_delivered_bytes_total plane=p1": 4000,
        "twin_goodput_bytes_per_second plane=p0": 1e6,
        "twin_goodput_bytes_per_second plane=p1": 2e6,
        "twin_data_packets_total": 9,
        "twin_retransmitted_packets_total": 0,
        "twin_trimmed_packets_total": 0,
        "twin_lost_packets_total": 2,
        "twin_control_packets_total": 0,
        "twin_evs state=good": 120,
        "twin_evs state=skip": 8,
        "twin_active_faults kind=down": 1,
        "twin_active_faults kind=reboot": 0,
        "twin_faults_total kind=down": 2,
        "twin_faults_total kind=reboot": 0,
    }


@pytest.mark.parametrize("typical_ps", [10**6, 10**9, 7 * 10**12])
def test_every_quantile_lies_in_a_bucket_under_one_percent_wide(typical_ps):
    durations = (np.random.default_rng(1).lognormal(0, 0.1, 1000) * typical_ps).astype(int)
    durations[[300, 600, 900]] = [typical_ps // 50, typical_ps * 40, typical_ps * 3000]
    found = samples(scrape(update(steps_of(durations.tolist()))))
    buckets = [(float(s.labels["le"]), s.value) for s in found if "le" in s.labels]
    assert len(found) < 300
    for rank, duration_ps in enumerate(sorted(durations.tolist()), start=1):
        place = next(i for i, (_, count) in enumerate(buckets) if count >= rank)
        (lower, _), (upper, _) = buckets[place - 1 : place + 1]
        assert lower < duration_ps / 10**12 <= upper < 1.01 * lower


def test_a_busy_port_is_refused_unless_any_will_do():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(twin.OptionError, match=str(port)):
            MetricsServer(Endpoint(port=port))
        with MetricsServer(Endpoint(port=port, or_any_port=True)) as server:
            assert server.port != port
