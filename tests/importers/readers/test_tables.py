"""Incident sheets, Grafana's exports and Prometheus's answers."""

import json
import sys
from datetime import datetime, timedelta

import openpyxl
import pytest

from tests.importers.desk import TEN

SHEET = "start,duration,device,port,type\n{},{},leaf1,Eth8,link flap\n"
FLAP = [("down", "leaf1:Ethernet8", 30, 30)]


def answer(desk, states):
    """Each state is a digit or, for no sample, a space. They are 15 s apart."""
    result = [
        {
            "metric": dict(zip(("instance", "ifName"), name.split(), strict=True)),
            "values": [[TEN.timestamp() + 15 * n, v] for n, v in enumerate(row) if v != " "],
        }
        for name, row in states.items()
    ]
    return desk.file("prom.json", json.dumps({"data": {"resultType": "matrix", "result": result}}))


@pytest.mark.parametrize(
    "start",
    [
        *("2026-03-03 10:00:30", "2026/03/03 10:00:30", "3/3/26 10:00:30 AM", "1772532030"),
        *("03.03.2026 11:00:30 CET", "3 Mar 2026 18:00:30 GMT+8", "46084.4170139", "1772532030000"),
    ],
)
def test_spellings_of_a_time(desk, start):
    assert desk.log(SHEET.format(start, "30s")) == FLAP


@pytest.mark.parametrize("length", ["0:00:30", "0.5 min", '"0,5 mins"', "0m 30s", "30000ms"])
def test_spellings_of_a_duration(desk, length):
    assert desk.log(SHEET.format("2026-03-03 10:00:30", length)) == FLAP


def test_what_is_ambiguous_is_refused_with_its_remedy(desk):
    text = SHEET.format("04/03/2026 10:00", "30s")
    sheet = desk.file("sheet.csv", text)
    assert "sheet.csv:2: '04/03/2026 10:00'" in desk.refusal(sheet)
    assert "--day-first" in desk.said and "--month-first" in desk.said
    assert desk.imports(sheet, "--day-first")[0][2] == 86_400
    assert desk.imports(sheet, "--month-first")[0][2] == 31 * 86_400
    assert desk.log(text + "13/03/2026 10:00,1s,leaf1,Eth8,down")[0][2] == 86_400
    assert "no unit" in desk.refusal(desk.file("bare.csv", SHEET.format("2026-03-03", "30")))


def test_titles_blank_rows_and_separate_dates(desk):
    sheet = (
        "Network incidents, March\n\nHost;Date;Start (CET);Duration [min];Interface\n;;;;\n"
        "leaf1;2026-03-03;11:00:30;0,5;Ethernet8\n"
    )
    assert desk.log(sheet.encode("utf-16")) == FLAP


def test_kinds_of_incident(desk):
    rows = ["spine1,,Reload", "leaf1,Et8,CRC errors 2%", "leaf1,Et16,degraded to 25%"]
    rows += ["gpu3x,,NIC lost", "gpu4x,,Xid 79", "leaf2,,fan failure"]
    sheet = "device,port,type,start\n" + "".join(f"{row},2026-03-03 10:00\n" for row in rows)
    assert [(kind, name) for kind, name, *_ in desk.log(sheet)] == [
        ("down", "gpu3x:NIC"),
        ("loss", "leaf1:Ethernet8"),
        ("slow", "leaf1:Ethernet16"),
        ("reboot", "spine1"),
    ]
    assert (desk.scenario.faults[1].rate, desk.scenario.faults[2].factor) == (0.02, 0.25)
    assert "Found 5 faults, 4 of them network faults" in desk.said
    assert "'fan failure' is no fault" in desk.said


def test_a_table_of_changes(desk):
    table = "time,host,port,state\n2026-03-03 10:00:30,leaf1,Et8,down\n1772532060,leaf1,Et8,UP"
    assert desk.log(table) == FLAP


def test_a_workbook(desk, monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["March"], [], ["Device", "Port", "Start", "Duration"]):
        sheet.append(row)
    sheet.append(["leaf1", "Ethernet8", datetime(2026, 3, 3, 10, 0, 30), timedelta(seconds=30)])
    path = desk.folder / "incidents.xlsx"
    book.save(path)
    assert desk.imports(path) == FLAP
    assert "not a sound .xlsx" in desk.refusal(desk.file("cut.xlsx", path.read_bytes()[:900]))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "mrc-twin[xlsx]" in desk.refusal(path)


def test_grafanas_export_for_excel(desk):
    states = enumerate(["Up", "Up", "Down", "Down", "Up"])
    rows = "".join(f"\r\n{TEN + timedelta(seconds=15 * n)}\t{state}" for n, state in states)
    assert desk.log(f'"Time"\t"leaf1:9116 - Ethernet8"{rows}'.encode("utf-16")) == FLAP


def test_a_spreadsheets_error_is_one_missing_sample(desk):
    states = enumerate(["1", "1", "2", "#DIV/0!", "1"])
    rows = "".join(f"\n{TEN + timedelta(seconds=15 * n)},{state}" for n, state in states)
    assert desk.log(f"Time,leaf1 Ethernet8{rows}".encode()) == FLAP


@pytest.mark.parametrize(
    ("spine", "leaf", "faults"),
    [
        ("11    11", "11222211", [("reboot", "spine1", 30, 60)]),
        ("11    11", "11111111", [("reboot", "spine1", 30, 60)]),
        ("11111   ", "11111222", [("reboot", "spine1", 75, None)]),
        ("111 1111", "11111111", []),
        ("11    11", "11    11", []),
        ("   11111", "11111111", []),
        ("11111111", "172 2111", [("down", "leaf1:Ethernet256", 15, 60)]),
        ("11111111", "22111111", [("down", "leaf1:Ethernet256", None, 35)]),
    ],
)
def test_gaps_in_samples(desk, spine, leaf, faults):
    path = answer(desk, {"spine1 Ethernet0": spine, "leaf1 Ethernet256": leaf})
    assert desk.imports(path, "--from", "2026-03-03 09:59:55") == faults


def test_a_port_that_is_always_down_counts_only_if_it_is_cabled(desk):
    path = answer(desk, {"leaf1 Ethernet0": "111", "leaf1 Ethernet256": "222"})
    assert desk.imports(path) == []
    table = desk.file("m.csv", "device,port,peer_device,peer_port\nleaf1,Ethernet256,spine1,Et0")
    assert [each[2:] for each in desk.imports(path, "--map", table)] == [(None, None)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"data": {"resultType": "vector", "result": []}}', "use query_range"),
        ('{"data": {"resultType": "matrix", "result": []}}', "has no series"),
        ('{"data": {"result": [{"metric": {}, "values": [[1]]}]}}', "are not all"),
        ('[{"metric": {"__name__": "ifMtu"}, "values": []}]', "is not a port's state"),
        ('{"data": {\n"result": [', "bad:2: is not valid JSON"),
        ("Time,leaf1 Et8\n2026-03-03 10:00,aus", "values that are not a port's state"),
        ("Time,A-series\n2026-03-03 10:00,17", "no series of port states"),
    ],
)
def test_metrics_that_cannot_be_used(desk, content, words):
    assert words in desk.refusal(desk.file("bad", content))
