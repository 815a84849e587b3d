import json
import math
import runpy
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from ruamel.yaml import YAML

from tests import needs
from tests.telemetry.made_up import rows, scenario
from twin.engine.layout import Layout
from twin.study.options import Options
from twin.study.run import Watcher, conduct
from twin.telemetry.server import Endpoint

GRAFANA = needs.ROOT / "grafana"
DASHBOARD = GRAFANA / "dashboards" / "training.json"
FAULTS = "faults: [{kind: loss, target: p0-t0-0/p0-t1-1, rate: 1%, at: 100us}]\n"


def yaml_in(name):
    return YAML(typ="safe").load(GRAFANA / name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [
        target["expr"].replace("$run", "watched").replace("$__rate_interval", "4s")
        for panel in panels
        for target in panel["targets"]
    ]


@contextmanager
def prometheus(folder, target_port):
    """A real server with the shipped configuration, on other ports. Yields a way to query it."""
    shipped = (GRAFANA / "prometheus.yml").read_text()
    (folder / "prometheus.yml").write_text(shipped.replace(":19464", f":{target_port}"))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
            return [float(series["value"][1]) for series in json.load(response)["data"]["result"]]

    command = [needs.program("prometheus"), "--config.file=prometheus.yml", "--log.level=error"]
    command += ["--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            wait_for(lambda: query("vector(1)"))
            yield query
        finally:
            server.kill()


def wait_for(condition):
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.1)
    pytest.fail("Prometheus did not answer in time")


def test_the_json_is_what_the_code_builds():
    built = runpy.run_path(str(GRAFANA / "dashboard.py"))["as_json"]()
    assert DASHBOARD.read_text() == built, "run: python grafana/dashboard.py"


def test_the_tail_is_on_top():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    top = [panel["title"] for panel in panels if panel["gridPos"]["y"] == 0]
    assert top[:3] == ["Step time, p50", "Step time, p99", "Step time, max"]


def test_the_compose_file_joins_the_twin_to_prometheus_to_grafana():
    services = yaml_in("compose.yaml")["services"]
    assert {service["network_mode"] for service in services.values()} == {"host"}
    mounts = dict(v.split(":")[:2] for service in services.values() for v in service["volumes"])
    assert all((GRAFANA / source).exists() for source in mounts)

    (job,) = yaml_in("prometheus.yml")["scrape_configs"]
    assert job["static_configs"][0]["targets"] == [f"{Endpoint().host}:{Endpoint().port}"]
    (source,) = yaml_in("provisioning/datasources/prometheus.yml")["datasources"]
    listening = "--web.listen-address=" + source["url"].removeprefix("http://")
    assert listening in services["prometheus"]["command"]
    (provider,) = yaml_in("provisioning/dashboards/twin.yml")["providers"]
    assert provider["options"]["path"] == mounts["./dashboards"]


class Observer(Watcher):
    """Lets the run go on until the dashboard is full, then holds it still and reads its tail."""

    def __init__(self, query):
        self.query = query
        self.empty = dashboard_queries()
        self.deadline = None

    def advanced(self, update, tally):
        self.deadline = self.deadline or time.monotonic() + 90
        self.empty = [query for query in self.empty if not self.has_data(query)]
        if self.empty and time.monotonic() < self.deadline:
            return
        wait_for(lambda: self.query("twin_steps_total") == [tally.steps.count])
        self.gauges = [self.query(f"twin_step_{n}_seconds")[0] for n in ("p50", "p99", "max")]
        self.quantiles = [
            self.query(f"histogram_quantile({q}, twin_step_duration_seconds_bucket)")[0]
            for q in (0.5, 0.99, 1)
        ]
        raise KeyboardInterrupt

    def has_data(self, query):
        values = self.query(query)
        return values and all(map(math.isfinite, values))


def test_a_real_prometheus_answers_every_query_about_a_live_run(tmp_path):
    endless = scenario(tmp_path, FAULTS, **{"workload.steps": 10_000_000})
    port, out = free_port(), tmp_path / "watched"
    with prometheus(tmp_path, port) as query, pytest.raises(KeyboardInterrupt):
        observer = Observer(query)
        options = Options(out, layout=Layout(local=True), metrics=Endpoint(port=port))
        conduct(endless, options, observer)

    assert observer.empty == []
    durations = [float(row["duration_s"]) for row in rows(out / "steps.csv")]
    tail = list(np.percentile(durations, [50, 99, 100], method="inverted_cdf"))
    assert observer.gauges == tail
    assert observer.quantiles == pytest.approx(tail, rel=0.01)
