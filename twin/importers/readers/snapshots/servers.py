"""What a server's own tools print: ethtool, mlxlink and nvidia-smi."""

import re

from twin.importers.counters import GENERATIONS_BPS, Counter, Quantity, counter_named
from twin.importers.evidence import gpu_port
from twin.importers.readers.node_descriptions import lid_name
from twin.importers.readers.snapshots.recorder import Recorder
from twin.io.device_names import SOME_PORT, PortId

ETHTOOL = re.compile(
    r"NIC statistics:|(?:Settings|FEC parameters) for (\S+):| +[rt]x_\w+_phy: \d+$"
)
MLXLINK = re.compile(r"Operational Info|Physical Counters and BER Info")
NVLINK = re.compile(r"\s*Link (\d+): (Replay|Recovery|CRC) Errors: (\d+)")

_KERNELS = re.compile("(r|t)x_packets")
_ADDRESSED = re.compile(r"(?:-d|--device)[ =](\S+)")


def _own_ports(out: Recorder, name: str | None = None) -> list[PortId]:
    if not (name := name or out.named_port()):
        out.evidence.note(
            f"{out.file.path} does not say of which port it tells. Keep the command's line above "
            "its output, or name the file like gpu01-mlx5_0.txt."
        )
    return out.own_ports(name or SOME_PORT)


def read_ethtool(out: Recorder) -> None:
    named, seen = None, set[tuple[str | None, str]]()
    for line in out.block.lines:
        name, _, value = (each.strip() for each in line.partition(":"))
        if header := ETHTOOL.match(line):
            named = header[1] or named
        counter = counter_named(name) if value.isdigit() else None
        if counter and _KERNELS.fullmatch(name):
            counter = counter._replace(quantity=Quantity.KERNEL_PACKETS)
        if counter and (named, name) in seen:
            raise out.file.refusal(
                f"has {name} twice, with no command, port or date between; put one above each "
                "output",
                out.block.line,
            )
        if counter:
            seen.add((named, name))
            for port in _own_ports(out, named):
                out.count(port, name, value, counter)
        elif name == "Speed" and (speed := re.fullmatch(r"(\d+)Mb/s", value)):
            for port in _own_ports(out, named):
                out.speed(port, "ethtool", int(speed[1]) * 1e6)


def read_mlxlink(out: Recorder) -> None:
    pairs = [line.partition(":")[::2] for line in out.block.lines if ":" in line]
    fields = {name.strip(): value.strip() for name, value in pairs}
    if sum(name.strip() == "State" for name, _ in pairs) > 1:
        raise out.file.refusal(
            "has the output of mlxlink twice, with no command, port or date between; put one "
            "above each",
            out.block.line,
        )
    for port in _linked_ports(out):
        if fields.get("State", "Active") not in ("Active", "Physical LinkUp"):
            out.down(port)
            continue
        speed, lanes = fields.get("Speed", ""), re.match(r"\d+(?=[xX])", fields.get("Width", ""))
        if lanes and (lane_bps := GENERATIONS_BPS.get(speed.removeprefix("IB-"))):
            out.speed(port, f"{lanes[0]}x{speed[3:]}", int(lanes[0]) * lane_bps)
        elif gbps := re.match(r"(\d+)G", speed):
            out.speed(port, "mlxlink", int(gbps[1]) * 1e9)
        # InfiniBand sends again what FEC could not correct. Only its symbol errors remain.
        stage = "Symbol" if fields.get("Symbol BER", "N/A") != "N/A" else "Effective Physical"
        if stage == "Symbol" and fields.get("Effective Physical Errors", "0") not in ("0", "N/A"):
            out.evidence.note(
                "InfiniBand sends again what FEC could not correct, so of mlxlink's errors only "
                "the symbol errors are losses, and not the effective ones."
            )
        out.count(port, f"{stage} BER", fields.get(f"{stage} BER", ""))
        errors = fields.get(f"{stage} Errors", "")
        out.count(port, f"{stage} Errors", errors, Counter(Quantity.LINE_ERRORS))


def _linked_ports(out: Recorder) -> list[PortId]:
    command = out.block.command
    device = match[1] if (match := _ADDRESSED.search(command)) else ""
    if lid := re.search(r"lid-(0x[0-9a-fA-F]+|[0-9]+)", device):
        number = re.search(r"(?:-p|--port)[ =](\S+)", command)
        lid_number = int(lid[1], 16 if "x" in lid[1] else 10)
        return [PortId(lid_name(lid_number), number[1] if number else "1")]
    return _own_ports(out, out.named_port() or device.rpartition("/")[2].replace(".", "/"))


def read_nvlink(out: Recorder) -> None:
    gpu = None
    for line in out.block.lines:
        if header := re.match(r"GPU (\d+): ", line):
            gpu = header[1]
        elif gpu and (link := NVLINK.match(line)):
            is_failure = link[2] == "Recovery"
            counter = Counter(Quantity.NVLINK_FAILURES if is_failure else Quantity.NVLINK_REPLAYS)
            for host in out.hosts():
                out.count(gpu_port(host, gpu), f"link {link[1]} {link[2]} Errors", link[3], counter)
