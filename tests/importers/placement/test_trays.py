"""On an NVL72, a server of a log is a tray, whose NICs are on different T0s."""

from twin.importers.pipeline import ImportRequest, import_files
from twin.scenario import load
from twin.scenario.targets.built_in import select
from twin.scenario.targets.resolver import expand

BASE = "fabric: {system: gb200-nvl72, gpus: 144}\nworkload: {step: [{op: compute, time: 1s}]}\n"


def selections(tmp_path, devices, name_map="", names=""):
    rows = [f"2026-03-03T02:0{n}:00Z,30s,{device},down" for n, device in enumerate(devices)]
    files = {"sheet.csv": "\n".join(["start,duration,device,type", *rows]), "map.csv": name_map}
    for name, text in (files | {"base.yaml": BASE + names}).items():
        (tmp_path / name).write_text(text)
    out, maps = tmp_path / "night.yaml", [tmp_path / "map.csv"] * bool(name_map)
    into = str(tmp_path / "base.yaml")
    import_files(ImportRequest([tmp_path / "sheet.csv"], into, out, maps, server_faults=True))
    night = load(out)
    targets = (expand(fault.target[0], night.names)[0] for fault in night.faults)
    return [select(target, night.fabric.topology).selection for target in targets]


def test_a_server_is_a_tray_whatever_it_is_called(tmp_path):
    found = selections(tmp_path, ["gpu003", "host5", "node8"])
    assert [each.gpus for each in found] == [range(8, 12), range(20, 24), range(28, 32)]


def test_a_name_of_the_users_own_does_not_take_another_servers_fault(tmp_path):
    found = selections(tmp_path, ["gpu003", "host2"], names="names: {host2: host9}\n")
    assert [each.gpus for each in found] == [range(8, 12), range(36, 40)]


def test_a_servers_cables_go_to_its_rails(tmp_path):
    cables = [f"gpu001,eth{nic},leaf0{nic + 1},swp1" for nic in range(4)]
    table = "\n".join(["device,port,peer_device,peer_port", *cables])
    found = selections(tmp_path, ["gpu001:eth0", "gpu001:eth3"], table)
    assert [each.name for each in found] == ["nic0/p0", "nic3/p0"]
