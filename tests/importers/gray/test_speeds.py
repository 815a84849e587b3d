import pytest

from tests.importers.desk import outage
from tests.importers.gray.site import cable, export, found, said, series


def speeds(desk, by_port):
    results = (
        series("ifHighSpeed", [1000 * each for each in gbps], instance=device, ifName=port)
        for name, gbps in by_port.items()
        for device, port in [name.split(":")]
    )
    return export(desk, *results)


@pytest.fixture
def site(desk):
    return cable(desk, "Ethernet{}")


def test_both_ends_of_a_link_that_retrains_give_one_fault(site):
    gbps = [400, 400, 0, 200, 200, 400]
    path = speeds(site, {"leaf0:Ethernet33": gbps, "spine0:Ethernet1": gbps})
    assert found(site, path) == [("slow", "leaf0:Ethernet33", 0.5, 45, 30)]
    assert "200 Gb/s of the 400 Gb/s" in said(site)


def test_a_link_that_is_slow_throughout_is_so_from_its_last_training(site):
    path = speeds(site, {"leaf0:Ethernet1": [100] * 3})
    assert found(site, path) == [("slow", "dgx1:mlx5_0", 0.25, None, None)]
    log = site.file(
        "log", outage(-90, -80, "leaf0", "Ethernet1") + outage(70, 75, "leaf0", "Ethernet1")
    )
    assert ("slow", "dgx1:mlx5_0", 0.25, -80, 150) in found(site, path, log)


def test_a_scenario_with_other_rates_does_not_make_every_link_slow(site):
    by_port = {f"leaf{n}:Ethernet{h}": [200] * 2 for n in (0, 1) for h in (1, 2, 3, 4)}
    assert found(site, speeds(site, by_port)) == []
    assert "Ports run at 200 Gb/s where the scenario's links have 400 Gb/s" in said(site)
    path = speeds(site, by_port | {"leaf1:Ethernet2": [100] * 2})
    assert found(site, path) == [("slow", "dgx2:mlx5_1", 0.5, None, None)]


def test_a_slower_port_that_every_host_has_is_built_so(site):
    by_port = {
        f"dgx{h}:{p}": [gbps] * 2
        for h in (1, 2, 3, 4)
        for p, gbps in (("mlx5_0", 400), ("ens1", 25))
    }
    assert found(site, speeds(site, by_port)) == []


def test_an_infiniband_port_without_a_link_is_not_slow(site):
    labels = {"instance": "dgx3:9100", "device": "mlx5_1", "port": "1"}
    rates = series("node_infiniband_rate_bytes_per_second", [5e10, 1.25e9, 2.5e10, 5e10], **labels)
    path = export(site, rates, series("node_infiniband_state_id", [4, 1, 4, 4], **labels))
    assert found(site, path) == [
        ("down", "dgx3:mlx5_1", 0, 15, 15),
        ("slow", "dgx3:mlx5_1", 0.5, 30, 15),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "leaf0 %ETHPORT-5-SPEED: Interface Ethernet2, operational speed changed to {} Gbps",
        "dgx2 kernel: bnxt_en 0000:18:00.0 mlx5_0: NIC Link is Up, {}000 Mbps (PAM4) full duplex",
    ],
)
def test_a_log_of_speeds(site, line):
    log = "".join(
        f"2026-03-03T10:00:{s}Z {line.format(gbps)}\n" for s, gbps in ((10, 100), (40, 400))
    )
    assert ("slow", "dgx2:mlx5_0", 0.25, 10, 30) in found(site, site.file("log", log))


@pytest.mark.parametrize(("available", "factors"), [("252.048", [0.63]), ("480.000", [])])
def test_a_narrow_pcie_link_slows_its_nic(site, available, factors):
    log = (
        f"2026-03-03T10:00:05Z dgx2 kernel: mlx5_core 0000:18:00.0: {available} Gb/s available "
        "PCIe bandwidth, limited by 32.0 GT/s PCIe x8 link at 0000:17:00.0 (capable of 504.112 "
        "Gb/s with 32.0 GT/s PCIe x16 link)\n"
    )
    faults = found(site, site.file("log", log))
    assert faults == [("slow", "nic 2", each, 5, None) for each in factors]


def test_a_hosts_management_port_is_not_a_slow_link(site):
    assert found(site, speeds(site, {"dgx1:ens9": [10] * 2})) == []
    assert "too slow to be ports of the fabric: dgx1:ens9" in said(site)


def test_a_wired_port_that_is_slow_on_every_host_is_slow(site):
    rates = {"mlx5_0": 400, "mlx5_1": 200}
    by_port = {f"dgx{h}:{port}": [rates[port]] * 2 for h in (1, 2, 3, 4) for port in rates}
    faults = found(site, speeds(site, by_port))
    assert faults == [("slow", f"dgx{h}:mlx5_1", 0.5, None, None) for h in (1, 2, 3, 4)]
