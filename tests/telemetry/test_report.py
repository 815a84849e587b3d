import json
import os
import re
import subprocess

import numpy as np
import pytest

from tests import needs
from tests.telemetry.made_up import fault, scenario, steps_of, tally_of, update
from twin.engine.results import Event, Step
from twin.telemetry.report import render_report
from twin.telemetry.summary import Ending, summarize

MS = 10**9
CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
)
NAME = "</script><u>rack & 7</u>"


def report(folder, tally, **changes):
    tiny = scenario(folder, **changes)
    return render_report(tiny, summarize(tiny, tally, Ending("completed")), tally)


def charts_in(html):
    return json.loads(re.search(r'<script id="charts"[^>]*>(.*?)</script>', html)[1])


def in_chromium(folder, html):
    """The page's elements once its scripts have run, and what they wrote to the console."""
    (folder / "report.html").write_text(html)
    flags = CHROMIUM_FLAGS.split()
    flags += [f"--user-data-dir={folder / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [needs.program("chromium"), *flags, (folder / "report.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    elements = re.sub(r"<script.*?</script>", "", shown.stdout, flags=re.DOTALL)
    return elements, [line for line in shown.stderr.splitlines() if ":CONSOLE" in line]


@pytest.mark.parametrize("durations", [[MS, 3 * MS, MS], []], ids=["steps", "no steps"])
def test_a_browser_draws_it_without_errors_and_names_stay_text(tmp_path, durations):
    events = [fault(MS, NAME), fault(2 * MS, NAME, "repair")]
    tally = tally_of(update(steps_of(durations), events=events, now_ps=5 * MS))
    html = report(tmp_path, tally, name=NAME)
    elements, console = in_chromium(tmp_path, html)
    assert console == []
    assert elements.count("js-plotly-plot") >= (2 if durations else 1)
    # A point for the fault and each step, and one in the tail for each distinct duration.
    assert elements.count('<path class="point') == 1 + len(durations) + len(set(durations))
    assert "&lt;u&gt;rack &amp; 7" in elements
    assert "<u>" not in elements
    assert "<" not in charts_in(html)["faults"][0]["text"]


def test_a_fault_lasts_until_the_repair_of_its_own_target(tmp_path):
    events = [fault(MS, "a"), fault(2 * MS, "b"), fault(3 * MS, "b", "repair")]
    faults = charts_in(report(tmp_path, tally_of(update(events=events, now_ps=5 * MS))))["faults"]
    assert [(each["start"], each["end"]) for each in faults] == [(1, None), (2, 3)]


def test_a_long_run_keeps_its_spike_and_a_small_report(tmp_path):
    durations = np.random.default_rng(1).integers(MS, 2 * MS, 200_000).tolist()
    durations[123_457] = 50 * MS
    storm = [fault(time) for time in range(20_000)]
    html = report(tmp_path, tally_of(update(steps_of(durations), events=storm)))
    charts = charts_in(html)
    assert charts["steps"]["duration"][charts["steps"]["number"].index(123_457)] == 50
    assert (charts["tail"]["duration"][-1], charts["tail"]["share"][-1]) == (50, 1 / 200_000)
    assert len(html) - len(report(tmp_path, tally_of(update([Step(0, 0, MS, 0)])))) < 500_000


def test_a_finding_of_clustermapper_lasts_until_it_is_cleared(tmp_path):
    events = [
        Event(n * MS, name, name, {"target": "nic3/p1"})
        for n, name in enumerate(("mapper_found", "mapper_cleared"), 1)
    ]
    faults = charts_in(report(tmp_path, tally_of(update(events=events, now_ps=5 * MS))))["faults"]
    assert [(each["lane"], each["start"], each["end"]) for each in faults] == [("mapper", 1, 2)]
