import json
import os
import re
import subprocess
from datetime import datetime
from html import escape, unescape
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import twin
from tests import needs
from tests.study.brief.pages import Page
from tests.telemetry.report.test_page import CHROMIUM_FLAGS
from twin.study.batch.intervals import Interval
from twin.study.brief.blocks import Bar, Bars, Table
from twin.study.brief.clock import Clock
from twin.study.brief.costs import cost_writer, read_price
from twin.study.brief.fabric_map import Named, map_of
from twin.study.brief.layout import Action, Brief, Section
from twin.study.brief.timeline import Curve, Lane, Timeline

JOB = {"step": [{"op": "compute", "time": "1ms"}]}
FABRICS = [
    {"gpus": 131_072, "planes": 8, "gpus_per_t0": 256, "t1_per_plane": 256},
    {"gpus": 16, "planes": 2, "gpus_per_t0": 4, "t1_per_plane": 4},
    *({"kind": kind, "gpus": 256} for kind in ("clos3", "rail", "zcube")),
    {"file": str(needs.ROOT / "tests" / "engine" / "two_planes.csv")},
]


def on(fabric):
    return twin.load({"fabric": fabric, "workload": JOB, "fidelity": "hybrid"})


def brief_with(*blocks, name="x"):
    actions, sections = [Action(name, name)], [Section(name, [each]) for each in blocks]
    trust = {"Calibration": "Not calibrated."}
    return Brief(name, name, "bad", (f"{name}.", f"{name}."), actions, sections, trust, [name])


@pytest.mark.parametrize("fabric", FABRICS, ids=lambda each: str([*each.values()][:1])[-12:])
def test_any_fabric_gets_a_small_picture_with_every_number(fabric):
    scenario = on(fabric)
    topology = scenario.fabric.topology
    links = [topology.link_name(port) for port in (0, topology.ports - 1)]
    targets = [*links, topology.switch_name(topology.switches - 1), "gpu3", "nic*/p0"]
    targets.append("p0" if topology.has_planes else "nic1")
    picture = map_of(scenario, [Named(each, [each], "harmful") for each in targets])
    badges = [badge for panel in picture.panels for badge in panel.spread_badges()]
    assert {mark.number for _, _, mark in badges} == {1, 2, 3, 4, 5, 6}
    assert all(0 < x < 1 for _, x, _ in badges)
    Page(brief_with(picture).fragment()).assert_is_a_brief()


def test_a_link_is_drawn_between_its_own_switches():
    (panel,) = map_of(on(FABRICS[1]), [Named("", ["p1-t0-2/p1-t1-0"], "harmful")]).panels
    assert panel.title == "Plane 1"
    assert list(panel.lines) == [((2.5 / 4, panel.rows[0].y), (0.5 / 4, panel.rows[1].y))]


def test_one_slow_step_in_a_million_shows_and_downtime_is_a_gap():
    times_s, steps_s = np.arange(1_200_000.0), np.ones(1_200_000)
    steps_s[301_234], steps_s[600_000:900_000] = 3, np.nan
    timeline = Timeline(Clock(None, 1.2e6), 1.2e6, Curve(times_s, steps_s), [])
    assert timeline.levels == ["3 s", "2 s", "1 s"]
    assert timeline.line == f"M0 100{'h1' * 150}V0h1V100{'h1' * 149}M450 100{'h1' * 150}"
    spans = [(0, 1), (2, 3), (6e5, 9e5 - 1), (1.2e6, 1.2e6)]
    assert timeline.stretches(spans) == [(0, 1 / 600), (0.5, 0.25), (599 / 600, 1 / 600)]


def test_the_clock_follows_the_zone_through_a_change_of_season():
    start = datetime.fromisoformat("2026-03-28T23:10:00+00:00")
    clock = Clock(start, 3 * 3600, ZoneInfo("Europe/Berlin"))
    assert clock.span(0, 3 * 3600) == "2026-03-29 00:10:00 to 04:10:00 Europe/Berlin"
    assert clock.ticks(3 * 3600) == [(3000, "01:00"), (6600, "03:00"), (10200, "04:00")]


@pytest.mark.parametrize(
    ("price", "text"),
    [
        (2.5, "$25.00"),
        ("2,50 €", "€25.00"),
        ("eur 250", "EUR\xa02,500"),
        ("£0.0001", "under £0.01"),
    ],
)
def test_prices_as_people_write_them(price, text):
    assert cost_writer(read_price(price), [10])(10) == f"{text} (10 GPU-hours)"


@pytest.mark.parametrize("price", ["", "0", -2, "nan", "$2 EUR", "1,200", "cheap"])
def test_what_is_no_price_is_refused(price):
    with pytest.raises(twin.OptionError, match="--gpu-hour-price"):
        read_price(price)


def test_long_names_stay_text_and_within_a_phone(tmp_path):
    name = "</style><u>rack&7</u>" + "W" * 70
    curve = Curve(np.arange(9.0), np.arange(1.0, 10))
    blocks = (
        Table(("a", "b"), [(name, name)]),
        Table([name] * 6, [[name] * 6]),
        Bars([Bar(name, Interval(1, 0, 2), name)]),
        Timeline(Clock(None, 9), 9, curve, [Lane(name, [(1, 2)], "harmful", 1)]),
        map_of(on(FABRICS[1]), [Named(name, ["nic0"], "harmful")]),
    )
    html = brief_with(*blocks, name=name).write(tmp_path / "brief.html").read_text("utf-8")
    frames = "".join(f'<iframe width="{px}" srcdoc="{escape(html)}"></iframe>' for px in (360, 900))
    script = """onload = () => { document.body.textContent = JSON.stringify(
        [...document.querySelectorAll("iframe")].map((f) => f.contentDocument.documentElement)
        .map((e) => [e.scrollWidth - e.clientWidth, e.querySelectorAll("u").length])) }"""
    (tmp_path / "frames.html").write_text(f"<body>{frames}<script>{script}</script>", "utf-8")
    flags = [*CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [needs.program("chromium"), *flags, (tmp_path / "frames.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert json.loads(unescape(re.search("<body>(.*)</body>", shown.stdout)[1])) == [[0, 0]] * 2
