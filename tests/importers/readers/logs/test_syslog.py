import gzip
from datetime import UTC, datetime

import pytest

from tests.importers.desk import change, outage

EOS = "Ebra: %LINEPROTO-5-UPDOWN: Line protocol on Interface Et7 (to a, (b)), changed state to {}"
XR = "ifmgr[2]: %PKT_INFRA-LINK-3-UPDOWN : Interface Hu0/1, changed state to {}"
NCCL = "python[7]: a1:70:81 [0] transport/net_ib.cc:253 NCCL WARN NET/IB : "
GRAMMARS = [
    ("Ethernet7", EOS, "down", "up"),
    ("swp3s0", "switchd[9]: nic_set_carrier: swp3s0: setting kernel carrier: {}", "down", "up"),
    ("swp17", "switchd[9]: netlink.c:291 libnl: swp17, family 0, ifi 20, oper {}", "down", "up"),
    ("Ethernet1/5", "%ETHPORT-5-IF_{}: Interface Eth1/5 is so", "DOWN_LINK_FAILURE", "UP"),
    ("et-0/0/1", "mib2d[7]: SNMP_TRAP_LINK_{}: ifIndex 5, ifName et-0/0/1", "DOWN", "UP"),
    ("ens15np0", "kernel: [5.1] mlx5_core 0000:19:00.0 ens15np0: Link {}", "down", "up"),
    ("Ethernet4", "orchagent: Set operation status {} to host interface Ethernet4", "DOWN", "UP"),
    ("HundredGigE0/1", XR, "Down", "Up"),
    ("ens2np0", "kernel: bnxt_en 0000:21:00.0 ens2np0: NIC Link is {}", "Down", "Up, 400000 Mbps"),
    ("mlx5_3", "kernel: mlx5_core 0000:08:00.0 mlx5_3: Port: 1 Link {}", "DOWN", "ACTIVE"),
    ("mlx5_3/2", "kernel: infiniband mlx5_3: Port: 2 Link {}", "DOWN", "ACTIVE"),
    ("mlx5_1", NCCL + "mlx5_1:1 Got non-fatal async event: port {}", "error(10)", "active(9)"),
    ("mlx5_1", NCCL + "mlx5_1:1 Got async event : port {}", "error", "active"),
    ("link", NCCL + "Got async event : port {}", "error", "active"),
]
HEADERS = [
    "Mar  3 10:00:0{} sw1 ",
    "<28>Mar 03 10:00:0{}.000  SW1.example.net ",
    "2026 Mar  3 10:00:0{} sw1 ",
    "Mar  3 2026 10:00:0{} sw1 ",
    "Tue Mar  3 10:00:0{} 2026 sw1 ",
    "<13>1 2026-03-03T11:00:0{}+01:00 sw1 app - - - ",
    "2026-03-03T02:00:0{}-0800 sw1 ",
    "2026-03-03 10:00:0{},000 sw1 ",
    "<189>521: sw1: *Mar  3 19:00:0{}.000 JST: ",
    "<187>94: sw1 LC/0/2/CPU0:Mar  3 17:00:0{}.000 +07 : ",
    "Mar  3 10:07:07 192.0.2.1 Mar  3 10:00:0{} sw1 ",
    "Mar  3 10:07:07 sw1 12: RP/0/RP0/CPU0:Mar  3 10:00:0{} UTC: ",
    "/var/log/syslog.1:Mar  3 10:00:0{} sw1 ",
]
FLAP = outage(5, 9, "leaf1", "Ethernet8")


def eos(stamp, state):
    return f"{stamp} sw1 {EOS.format(state)}\n"


@pytest.mark.parametrize(("port", "text", "down", "up"), GRAMMARS)
def test_each_grammar(desk, port, text, down, up):
    log = f"Mar  3 10:00:05 a1 {text.format(down)}\nMar  3 10:00:09 a1 {text.format(up)}"
    assert desk.log(log, "--year", 2026) == [("down", f"a1:{port}", 5, 4)]


@pytest.mark.parametrize("header", HEADERS)
def test_each_header(desk, header):
    log = f"{header.format(5)}{EOS.format('down')}\n{header.format(9)}{EOS.format('up')}\n"
    assert desk.log(log, "--year", 2026) == [("down", "sw1:Ethernet7", 5, 4)]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(FLAP.encode()),
        FLAP.encode("utf-16"),
        FLAP.replace("\n", "\r\n").encode("utf-8-sig"),
        b"caf\xe9\n\0\0\0" + FLAP.encode(),
        "".join(reversed(FLAP.splitlines(keepends=True))),
        "".join(f"{len(line) + 6} <13>1 {line}" for line in FLAP.splitlines()),
        FLAP.replace(" oper ", "\xa0\x1b[01;31moper\x1b[m "),
        FLAP * 2 + change(12, "leaf1", "Ethernet8", "up"),
    ],
    ids=["gzip", "utf-16", "crlf", "stray bytes", "newest first", "tcp", "pasted", "repeats"],
)
def test_however_it_was_saved(desk, content):
    assert desk.log(content) == [("down", "leaf1:Ethernet8", 5, 4)]


def test_every_line_is_accounted_for(desk):
    others = outage(1, 2, "leaf1", "PortChannel01") + change(3, "leaf1", "eth0", "down")
    desk.log(FLAP + others + "Mar  3 10:00:04 leaf1 sshd[1]: hello\nFeb 30 10:00:00 a b\nwhat\n")
    assert "2 lines used, 6 skipped" in desk.said
    for reason in ("2 skipped: bundle (first on line 3)", "management", "impossible", "no time"):
        assert reason in desk.said


def test_open_ends_last_from_the_start_and_to_the_end(desk):
    log = change(10, "leaf1", "Ethernet8", "down") + change(40, "leaf2", "Ethernet8", "up")
    assert desk.log(log, "--from", "2026-03-03 10:00") == [
        ("down", "leaf2:Ethernet8", None, 40),
        ("down", "leaf1:Ethernet8", 10, None),
    ]


def test_an_unused_port_that_is_told_to_shut_is_no_fault(desk):
    told = "2026-03-03T10:00:04Z leaf1 swss: doPortTask: Set port Ethernet{} admin status to down\n"
    assert desk.log(told.format(8) + told.format(16) + FLAP) == [("down", "leaf1:Ethernet8", 5, 4)]
    assert "# planned" in desk.out.read_text()


@pytest.mark.parametrize("order", [1, -1])
def test_a_flap_within_one_second_has_a_length(desk, order):
    log = (outage(5, 5, "leaf1", "Ethernet8") + outage(9, 9, "leaf1", "Ethernet8")).splitlines()
    assert [fault[2:] for fault in desk.log("\n".join(log[::order]))] == [(5, 0.5), (9, 0.5)]


def test_the_year_rolls_over_also_between_files(desk):
    old = desk.file("syslog.1", eos("Dec 31 23:59:58", "down"))
    new = desk.file("syslog", eos("Jan  1 00:00:03", "up"))
    for files, year in (((old, new), 2023), ((new, old), 2024)):
        assert desk.imports(*files, "--year", year)[0][3] == 5
        assert desk.scenario.start == datetime(2023, 12, 31, 23, 59, 57, tzinfo=UTC)


def test_a_missing_year_and_zone_are_noted(desk):
    log = eos("Mar  3 11:00:05", "down")
    desk.log(log)
    assert "--year" in desk.said and "taken as UTC" in desk.said
    assert desk.log(log, "--year", 2026, "--tz", "Europe/Berlin")[0][2] == 5
    assert "Note" not in desk.said
    assert "2026-03-03T11:00:05+01:00" in desk.out.read_text()
    assert "--year" in desk.refusal(desk.file("leap", eos("Feb 29 01:00:00", "up")), "--year", 2026)


def test_a_fault_in_the_hour_that_the_clocks_repeat_is_refused(desk):
    flags = ("--year", 2026, "--tz", "Europe/Berlin")
    across = desk.file("a.log", eos("Oct 25 02:50:00", "down") + eos("Oct 25 02:10:00", "up"))
    assert "change of the clocks" in desk.refusal(across, *flags)
    around = eos("Oct 25 01:50:00", "down") + "Oct 25 02:30:00 leaf1 sshd[1]: Accepted publickey\n"
    assert desk.log(around + eos("Oct 25 03:10:00", "up"), *flags)[0][3] == (80 + 60) * 60


def test_a_clock_that_was_not_set_does_not_move_the_window(desk):
    assert desk.log("1970-01-01T00:00:09Z leaf1 boot: hello\n" + FLAP)[0][2:] == (5, 4)
    assert desk.scenario.workload.duration_ps < 200 * 10**12


def test_faults_in_force_at_from_carry_over(desk):
    log = "".join(
        outage(start, end, f"leaf{number}", "Ethernet8")
        for number, (start, end) in enumerate([(0, 50), (70, 1030), (1100, 1300), (1250, 1260)], 1)
    )
    window = ("--from", "2026-03-03T10:16:40Z", "--to", "2026-03-03T10:20:00Z")
    assert desk.log(log, *window) == [
        ("down", "leaf2:Ethernet8", None, 30),
        ("down", "leaf3:Ethernet8", 1100, 200),
    ]
    assert desk.scenario.workload.duration_ps == 200 * 10**12


def opensm(second, switch, was, state):
    return (
        f"Mar 03 10:00:{second:02} 250000 [85BA8640] 0x02 -> osm_pi_rcv_process: Switch {switch} "
        f"changed state from {was} to {state}\n"
    )


@pytest.mark.parametrize(
    ("switch", "name"),
    [
        ("0x2c9 MF0;leaf3:MQM8700/U1 port 7", "leaf3:7"),
        ("0x2c9 MF0;ib1:CS7500/L02/U1 port 7 (1/2/7)", "ib1-l02:7"),
        ("0x0002c90300a1b2c0 Quantum Mellanox Technologies port 7", "0x0002c90300a1b2c0:7"),
    ],
)
def test_opensm(desk, switch, name):
    changes = [(5, "ACTIVE", "DOWN"), (9, "DOWN", "INIT"), (40, "ACTIVE", "INIT")]
    log = "".join(opensm(second, switch, *states) for second, *states in changes)
    assert desk.log(log, "--year", 2026) == [("down", name, 5.25, 4), ("down", name, 40.25, 5)]


def test_one_flap_as_the_kernel_and_every_rank_tell_it(desk):
    kernel = "Mar  3 10:00:0{} gpu2 kernel: mlx5_core 0000:08:00.0 {}\n"
    rank = "{}: [2026-03-03 10:00:0{}] gpu2:7:9 [0] net_ib.cc:2 NCCL WARN NET/IB : mlx5_0:1 {}\n"
    log = kernel.format(5, "eth2: Link down") + kernel.format(9, "eth2: Link up")
    for second, event in (
        (5, "port error(10)"),
        (8, "GID table change(18)"),
        (9, "port active(9)"),
    ):
        log += "".join(
            rank.format(n, second, f"Got non-fatal async event: {event}") for n in (0, 1)
        )
    assert desk.log(log) == [("down", "gpu2:eth2", 5, 4)]
    log += kernel.format(5, "mlx5_0: Port: 1 Link DOWN") + kernel.format(
        9, "mlx5_0: Port: 1 Link ACTIVE"
    )
    assert desk.log(log) == [("down", "gpu2:eth2", 5, 4)]
    assert len(desk.log(log.replace("08:00.0 mlx5_0", "5e:00.0 mlx5_0"))) == 2
