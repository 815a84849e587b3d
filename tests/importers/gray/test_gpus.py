import pytest

from tests.importers.gray.site import cable, export, found, said, series

DCGM = {"Hostname": "dgx2", "gpu": "1", "device": "nvidia1", "instance": "10.0.0.2:9400"}


def kernel(second, text, host="dgx2"):
    return f"2026-03-03T10:{second // 60:02}:{second % 60:02}Z {host} kernel: {text}\n"


def xid(second, text, address="0000:43:00", host="dgx2"):
    return kernel(second, f"NVRM: Xid (PCI:{address}): {text}", host)


FIRST_GPU = xid(1, "13, pid=7, name=python, Graphics Exception", "0000:1b:00", "dgx4")


@pytest.fixture
def site(desk):
    return cable(desk)


def logged(desk, log, *words):
    return found(desk, desk.file("log", log), *words)


@pytest.mark.parametrize(
    "text",
    [
        "79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.",
        "48, pid=5, An uncorrectable double bit error (DBE) has been detected",
        "74, NVLink: fatal error detected on link 3",
        "149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 08 (0x004505c6 0x00000000)",
        "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
    ],
)
def test_a_gpu_is_out_until_its_host_boots(site, text):
    log = FIRST_GPU + xid(5, text) + xid(6, "45, Ch 00000001") + xid(7, text)
    assert logged(site, log, "--strict") == [("down", "gpu 3", 0, 5, None)]
    assert logged(site, log + kernel(305, "Linux version 6.8.0")) == [("down", "gpu 3", 0, 5, 300)]


@pytest.mark.parametrize(
    "text",
    [
        "13, Graphics SM Warp Exception",
        "31, pid=9, name=python, Ch 00000008, MMU Fault",
        "43, pid=9, Ch 00000008",
        "63, Row Remapper: New row marked for remapping",
        "145, RLW_SRC_TRACK Nonfatal XC0 i0 Link 00 (0x00000007 0x00000001)",
    ],
)
def test_what_needs_no_reset_is_no_fault(site, text):
    assert logged(site, xid(5, text)) == []
    assert f"1 skipped: Xid {text.split(',')[0]}" in said(site)


def test_a_reset_ends_the_fault_and_a_contained_error_needs_none(site):
    reset = "154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"
    log = FIRST_GPU + xid(5, "119, Timeout") + xid(50, reset) + xid(90, "94, Contained") * 2
    assert logged(site, log) == [("down", "gpu 3", 0, 5, 45), ("down", "gpu 3", 0, 90, 5)]


def test_a_fatal_error_of_an_nvswitch_takes_its_host(site):
    text = "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): {}, Link 48"
    log = kernel(2, text.format("12028, Non-fatal"), "dgx1") + kernel(
        5, text.format("20034, Fatal")
    )
    ((kind, where, _, *times),) = logged(site, log)
    assert (kind, where.split()[1:], times) == ("down", ["2", "3"], [5, None])


def test_an_address_alone_is_a_guess_that_a_map_settles(site):
    log = xid(5, "79, GPU has fallen off the bus.")
    assert logged(site, log)[0][1] == "gpu 2"
    assert "(guessed)" in site.said
    assert "--strict" in site.refusal(site.file("log", log), "--strict")
    names = site.file("map.yaml", '"dgx{n}:gpu@0000:43:00": dgx{n}/gpu1')
    assert logged(site, log, "--map", names, "--strict")[0][1] == "gpu 3"


def test_dcgm_and_the_log_tell_of_one_fault(site):
    path = export(
        site,
        series(
            "DCGM_FI_DEV_XID_ERRORS", [13, 13, 79, 79, 0], **DCGM, pci_bus_id="00000000:43:00.0"
        ),
    )
    assert found(site, path) == [("down", "gpu 3", 0, 30, 30)]
    assert logged(site, xid(21, "79, GPU has fallen off the bus."), path) == [
        ("down", "gpu 3", 0, 21, 39)
    ]


def test_nvlink_errors_that_are_sent_again_are_no_fault(site):
    counters = [series("DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", [0, 9, 90, 900], **DCGM)]
    assert found(site, export(site, *counters)) == []
    assert "no fault: dgx2:gpu1" in said(site)
    counters.append(series("DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", [0, 0, 1, 1], **DCGM))
    assert found(site, export(site, *counters)) == [("down", "gpu 3", 0, 30, None)]


def test_an_xid_without_a_time_is_refused(site):
    log = site.file("log", "NVRM: Xid (PCI:0000:43:00): 79, GPU has fallen off the bus.\n")
    assert "a GPU's error, but not when" in " ".join(site.refusal(log).split())


def test_an_xid_from_before_the_export_may_be_long_repaired(site):
    assert found(site, export(site, series("DCGM_FI_DEV_XID_ERRORS", [48] * 3, **DCGM))) == []
    assert "dgx2:gpu1 are older than the export" in said(site)
