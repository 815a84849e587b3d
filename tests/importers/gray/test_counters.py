"""Series of counters become losses. The expected rates are worked out by hand, or drawn."""

import numpy as np
import pytest

from tests.importers.desk import outage
from tests.importers.gray.site import RATE_BPS, cable, export, found, packet_bits, said, series
from twin.importers.counters import counter_named

PORT = {"instance": "leaf0", "ifName": "Ethernet33"}
HERE, FAR = "leaf0:Ethernet33", "spine0:Ethernet1"
PACKETS = [10**7 * n for n in range(7)]
BURST = [7, 7, 7, 1007, 2007, 2007, 2007]


@pytest.fixture
def site(desk):
    return cable(desk, "Ethernet{}")


def losses(desk, **counters):
    return found(desk, export(desk, *(series(n, each, **PORT) for n, each in counters.items())))


@pytest.mark.parametrize(
    ("meaning", "names"),
    [
        (
            "DAMAGED rx",
            "rx_symbol_err_phy "
            "ifInErrors dot3StatsFCSErrors dot3HCStatsSymbolErrors etherStatsCRCAlignErrors RX_ERR "
            "node_network_receive_errs_total node_ethtool_received_crc_errors_phy PortRcvErrorsExt "
            "node_infiniband_port_errors_received_total infiniband_portrcverrors_total FCS-Err "
            "infiniband_switch_port_receive_errors_total SAI_PORT_STAT_IF_IN_ERRORS "
            "interfaces_interface_state_counters_in_fcs_errors sonic_interface_receive_errs_error",
        ),
        (
            "LINE_ERRORS rx",
            "SymbolErrorCounter node_infiniband_symbol_error_total rx_pcs_symbol_err_phy "
            "SAI_PORT_STAT_IF_IN_FEC_NOT_CORRECTABLE_FRAMES port_fec_uncorrectable_block_counter "
            "ethernet_state_counters_fec_uncorrectable_blocks FEC_UNCORR",
        ),
        (
            "CORRECTED rx",
            "FEC_CORR FEC_SYMBOL_ERR SAI_PORT_STAT_IF_IN_FEC_CORRECTABLE_FRAMES "
            "SAI_PORT_STAT_IF_IN_FEC_SYMBOL_ERRORS rx_corrected_bits_phy",
        ),
        ("DISCARDS rx", "ifInDiscards RX_DRP rx_discards_phy sonic_interface_receive_errs_discard"),
        ("DISCARDS tx", "ifOutDiscards PortXmitDiscards port_xmit_discard OutDiscards TX_DRP"),
        ("PACKETS rx", "ifHCInUcastPkts RX_OK node_ethtool_received_packets_phy InUcastPkts"),
        ("ALL_PACKETS tx", "PortXmitPktsExtended node_infiniband_port_packets_transmitted_total"),
        ("KERNEL_PACKETS rx", "node_network_receive_packets_total"),
        (
            None,
            "ifOutErrors PortRcvRemotePhysicalErrors PortRcvSwitchRelayErrors PortXmitWait "
            "PortRcvConstraintErrors VL15Dropped rx_csum_err rx_vport_unicast_packets FEC_PRE_BER "
            "node_network_supported_speed_bytes infiniband_hca_raw_rate_bytes_per_second "
            "ifHCInMulticastPkts PortMulticastRcvPkts ifInOctets rx_prio3_discards ifOperStatus",
        ),
    ],
)
def test_names(meaning, names):
    counters = {name: counter_named(name) for name in names.split()}
    meanings = {
        name: each and f"{each.quantity.name} {each.side}" for name, each in counters.items()
    }
    assert meanings == dict.fromkeys(counters, meaning)


def test_errors_are_lost_on_the_way_to_the_port_that_counts_them(site):
    faults = losses(site, ifInErrors=BURST, ifHCInUcastPkts=PACKETS)
    assert faults == [("loss", HERE, 1e-4, 30, 30)]
    derivation = "0.0001 = 2,000 ifInErrors / 20,002,000 packets"
    assert derivation in said(site)
    assert derivation in site.out.read_text()


def test_each_end_has_its_own_direction(site):
    ends = [
        PORT,
        {"instance": "spine0", "ifName": "Ethernet1"},
        {"host": "dgx2", "device": "mlx5_1"},
    ]
    counters = {"ifInErrors": BURST, "ifHCInUcastPkts": PACKETS}
    path = export(site, *(series(n, each, **end) for end in ends for n, each in counters.items()))
    assert {where for _, where, *_ in found(site, path)} == {HERE, FAR, "dgx2:mlx5_1"}


def test_what_a_port_discards_on_sending_is_lost_on_the_way_to_its_peer(site):
    assert losses(site, ifOutDiscards=BURST, ifHCOutUcastPkts=PACKETS) == [
        ("loss", FAR, 1e-4, 30, 30)
    ]


def test_one_error_in_several_counters_counts_once(site):
    names = ("ifInErrors", "dot3StatsFCSErrors", "ifInDiscards", "fec_uncorrectable_blocks")
    assert losses(site, **dict.fromkeys(names, BURST), ifHCInUcastPkts=PACKETS)[0][2] == 1e-4
    discards = [2 * each for each in BURST]
    assert losses(site, ifInErrors=BURST, ifInDiscards=discards, RX_OK=PACKETS)[0][2] == 3e-4


def test_frames_that_an_earlier_switch_marked_were_not_lost_here(site):
    assert losses(site, ifInErrors=BURST, stomped_crc=BURST, ifHCInUcastPkts=PACKETS) == []


def test_only_what_fec_could_not_correct_is_lost(site):
    assert losses(site, fec_corrected_blocks=PACKETS, ifHCInUcastPkts=PACKETS) == []
    assert "FEC corrected lose no packet" in said(site)
    ((*_, rate, at, length),) = losses(site, fec_uncorrectable_blocks=BURST, RX_OK=PACKETS)
    assert rate == pytest.approx(1000 / 15 * (packet_bits(site) + 5140) / RATE_BPS, rel=0.05)
    assert (at, length) == (30, 30)


def test_without_packets_the_link_is_taken_to_be_full(site):
    ((*_, rate, _, _),) = losses(site, ifInErrors=BURST)
    assert rate == pytest.approx(1000 / 15 * packet_bits(site) / RATE_BPS, rel=0.05)
    assert "at least" in said(site)


def test_bytes_stand_for_packets(site):
    ((*_, rate, _, _),) = losses(site, ifInErrors=BURST, ifHCInOctets=[4000 * n for n in PACKETS])
    assert rate == pytest.approx(1e-4 * packet_bits(site) / 32000, rel=0.05)


def test_the_few_packets_of_an_rdma_hosts_kernel_are_not_its_traffic(site):
    labels = {"instance": "dgx1:9100", "device": "mlx5_0"}
    counters = {"errs": BURST, "packets": [20 * n for n in range(7)], "drop": range(0, 70, 10)}
    results = (series(f"node_network_receive_{n}_total", v, **labels) for n, v in counters.items())
    worst = max(rate for _, _, rate, *_ in found(site, export(site, *results)))
    assert worst == pytest.approx(1000 / 15 * packet_bits(site) / RATE_BPS, rel=0.05)


def test_an_idle_ports_discards_are_no_loss(site):
    assert losses(site, ifInDiscards=range(0, 70, 10), ifHCInUcastPkts=range(0, 700, 100)) == []


@pytest.mark.parametrize(
    ("errors", "packets"),
    [
        ([2**32 - 2500 + 1000 * n for n in range(7)], PACKETS),
        ([*range(9000, 12000, 1000), *range(1000, 5000, 1000)], [*PACKETS[4:], *PACKETS[1:5]]),
        ([3 * 10**9, 3 * 10**9 + 1000, *range(1000, 6000, 1000)], PACKETS),
    ],
    ids=["wrap", "reboot", "cleared"],
)
def test_a_counter_that_falls(site, errors, packets):
    faults = losses(site, ifInErrors=[each % 2**32 for each in errors], ifHCInUcastPkts=packets)
    assert faults == [("loss", HERE, 1e-4, 0, 90)]


def test_a_counter_that_fills_up_does_not_end_the_loss(site):
    errors = [62535, 62535, 63535, 64535, 65535, 65535, 65535]
    assert losses(site, PortRcvErrors=errors, PortRcvPkts=PACKETS) == [
        ("loss", HERE, 1e-4, 15, None)
    ]
    assert "is full" in said(site)


def test_old_errors_and_a_handful_of_new_ones_are_no_fault(site):
    assert losses(site, ifInErrors=[9000] * 7, ifHCInUcastPkts=PACKETS) == []
    assert losses(site, ifInErrors=[0, 0, 1, 1, 1, 2, 2], ifHCInUcastPkts=PACKETS) == []
    assert f"left out: {HERE}" in said(site)


def test_the_errors_of_a_flap_are_no_loss(site):
    log = site.file("log", outage(40, 50, "spine0", "Ethernet1"))
    faults = found(site, log, export(site, series("ifInErrors", BURST, **PORT)))
    assert [kind for kind, *_ in faults] == ["down"]


def test_drawn_errors_give_back_their_rates_and_times(site):
    rng, rates = np.random.default_rng(1), np.repeat([0, 2e-6, 3e-4, 0, 4e-5, 0], 40)
    packets = rng.integers(10**7, 10**8, len(rates))
    errors = rng.binomial(packets, rates)
    counted = {"ifInErrors": errors, "ifHCInUcastPkts": packets - errors}
    faults = losses(site, **{name: [0, *np.cumsum(each)] for name, each in counted.items()})
    assert [each[3:] for each in faults] == [(600, 600), (1200, 600), (2400, 600)]
    assert [each[2] for each in faults] == pytest.approx([2e-6, 3e-4, 4e-5], rel=0.05)


def test_a_step_finer_than_the_scrapes_gives_one_fault(site):
    ((*_, rate, _, _),) = losses(site, ifInErrors=np.repeat(np.arange(30) * 4000, 4))
    assert rate == pytest.approx(1000 / 15 * packet_bits(site) / RATE_BPS, rel=0.07)


def test_many_rates_are_rounded_to_few(site):
    errors = np.zeros(400, int)
    errors[5::10] = true = np.geomspace(100, 10**4, 40).astype(int)
    faults = losses(site, ifInErrors=errors.cumsum(), ifHCInUcastPkts=np.arange(400) * 10**7)
    rates = np.array([rate for _, _, rate, *_ in faults])
    assert set(rates) == {1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3}
    assert np.abs(np.log(rates * 10**7 / true)).max() < np.log(1.6)


def test_an_export_in_parts_and_a_second_import(site):
    whole = [series("ifInErrors", BURST, **PORT), series("ifHCInUcastPkts", PACKETS, **PORT)]
    parts = [
        export(site, *(each | {"values": each["values"][part]} for each in whole), name=name)
        for name, part in (("b.json", slice(4, None)), ("a.json", slice(4)))
    ]
    assert found(site, *parts) == [("loss", HERE, 1e-4, 30, 30)]
    site.base = site.file("first.yaml", site.out.read_text())
    assert len(found(site, *parts)) == 1


def rows(*columns, separator=","):
    times = (f"2026-03-03 10:0{n // 4}:{15 * (n % 4):02}" for n in range(7))
    return "".join(
        separator.join(map(str, row)) + "\n" for row in zip(times, *columns, strict=True)
    )


@pytest.mark.parametrize(
    "text",
    [
        "Time,leaf0 Ethernet33 CRC errors,rx packets - leaf0 Ethernet33\n" + rows(BURST, PACKETS),
        "Time,leaf0 Ethernet33 ifInErrors per second,leaf0 Ethernet33 ifHCInUcastPkts rate\n"
        + rows([0, 0, 0, 66.5, 66.5, 0, 0], [665000] * 7),
        'Time;ifInErrors{instance="leaf0",ifName="Ethernet33"};leaf0 Ethernet33 RX_OK\n'
        + rows(
            *([f"{n:,}".replace(",", ".") for n in each] for each in (BURST, PACKETS)),
            separator=";",
        ),
        "timestamp,switch,port,rx_crc_errors,rx_packets\n"
        + rows(["leaf0"] * 7, ["Ethernet33"] * 7, BURST, PACKETS),
    ],
    ids=["legends", "rates", "thousands", "columns"],
)
def test_tables(site, text):
    assert found(site, site.file("panel.csv", text)) == [("loss", HERE, 1e-4, 30, 30)]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([0, 0, 0, 66.5, 66.5, 70, 70], "so it is no counter"),
        ([0, 0, 0, 60, 60, 0, 0], "so it is no counter"),
        ([0, 0, 0, "1 K", "2 K", "2 K", "2 K"], "Formatted data off"),
        (["1.23457E+11"] * 7, "a spreadsheet has rounded"),
    ],
)
def test_what_is_no_counter_is_refused(site, values, words):
    site.refusal(site.file("panel.csv", "Time,leaf0 Ethernet33 ifInErrors\n" + rows(values)))
    assert words in said(site)


def test_an_exporter_of_the_subnet_names_its_guids_in_other_series(desk):
    site, port = cable(desk), {"guid": "0x0a", "port": "33", "instance": "ufm:9315"}
    path = export(
        site,
        series("infiniband_switch_port_receive_errors_total", BURST, **port),
        series("infiniband_switch_port_receive_packets_total", PACKETS, **port),
        series("infiniband_switch_info", [1] * 7, guid="0x0a", lid="3", switch="leaf1"),
    )
    assert found(site, path) == [("loss", "leaf1:33", 1e-4, 30, 30)]


def test_directions_hold_on_a_fabric_that_a_map_places(desk):
    names = desk.file(
        "map.yaml", "leaf0:Ethernet33: p0-t1-2/p0-t0-1\nspine0:Ethernet1: p1-t0-1/p1-t1-2"
    )
    ends = PORT, {"instance": "spine0", "ifName": "Ethernet1"}
    path = export(desk, *(series("ifInErrors", BURST, **end) for end in ends))
    assert [where[:7] for _, where, *_ in found(desk, path, "--map", names)] == [
        "p0-t0-1",
        "p1-t1-2",
    ]


def test_a_port_that_counts_its_errors_under_two_names_loses_them_once(site):
    results = [
        series(name, values, instance="dgx1", device=port)
        for port, errors in (("mlx5_0", BURST), ("ens1", [2 * each for each in BURST]))
        for name, values in (("rx_crc_errors_phy", errors), ("rx_packets_phy", PACKETS))
    ]
    names = site.file("map.yaml", "dgx1:ens1: dgx1:mlx5_0")
    faults = found(site, export(site, *results), "--map", names)
    assert faults == [("loss", "dgx1:mlx5_0", 2e-4, 30, 30)]


def test_a_busy_kernel_is_not_the_traffic_either_and_its_drops_are_no_loss(site):
    counters = {"errs": BURST, "packets": range(0, 70_000, 10_000), "drop": range(0, 700, 100)}
    labels = {"instance": "dgx1:9100", "device": "mlx5_0"}
    results = (series(f"node_network_receive_{n}_total", v, **labels) for n, v in counters.items())
    ((_, _, rate, *times),) = found(site, export(site, *results))
    assert rate == pytest.approx(1000 / 15 * packet_bits(site) / RATE_BPS, rel=0.05)
    assert times == [30, 30]


def test_the_errors_of_a_port_of_another_network_are_left_out(site):
    counters = {"ifInErrors": BURST, "ifHCInUcastPkts": PACKETS, "ifHighSpeed": [10_000] * 7}
    results = (series(n, each, instance="dgx1", ifName="ens9") for n, each in counters.items())
    assert found(site, export(site, *results)) == []
