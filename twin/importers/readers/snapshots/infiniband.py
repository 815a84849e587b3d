"""The tools of infiniband-diags: perfquery, ibqueryerrors, iblinkinfo, ibstat and ibnetdiscover."""

import re

from twin.importers.counters import GENERATIONS_BPS, lane_bps
from twin.importers.evidence import UNDATED
from twin.importers.readers.node_descriptions import described_node, guid_name, lid_name, port_of
from twin.importers.readers.snapshots.recorder import Recorder
from twin.io.device_names import PortId, is_host_port, role_by_name

PERFQUERY = re.compile(r"# Port (?:extended )?counters: (?:Lid (\d+)|DR path).* port (\d+)")
QUERY_ERRORS = re.compile(r'(?:Errors|Data Counters) for (?:(0x[0-9a-f]+) )?"(.*)"')
LINK = re.compile(
    r"(?<!\S)(?P<lid>\d++) ++(?P<port>[\w/]++)\[[ \d]*\] ==\( *"
    r"(?:(?P<lanes>\d+)X +(?P<gbps>[\d.]+) Gbps)?"
    r"(?P<state>.*?)==> *(?:(?P<guid>0x[0-9a-f]+) +)?"
    r"(?:(?P<far_lid>\d+) +(?P<far_port>[\w/]+))?"
    r'\[[ \d]*\] "(?P<far>.*)" \((?P<could>.*)\)'
)
IBSTAT = re.compile(r"CA:? '([\w-]+)'")
DISCOVERED = re.compile(r'(?:Switch|Ca)\s+\d+ "[SH]-([0-9a-f]{16})"\s+# "(.*)"(?:.* lid (\d+))?')

LISTED = re.compile(
    r"(?:CA|SW) +(\d+) +(\d+) (0x[0-9a-f]{16}) (\d+)x (\w+) - "
    r"(?:CA|SW) +\d+ +(\d+) (0x[0-9a-f]{16}) "
    r"\( '(.*)' - '(.*)' \)"
)

_ALL_PORTS = "255"
_DOTTED = re.compile(r"(\w+):\.*(\S+)$")
_ERRORS_OF = re.compile(r"\s*GUID (0x[0-9a-f]+) port (\d+):(.*)")
_NODE = re.compile(r"(?:Switch|CA): (?:(0x[0-9a-f]+) )?(.*):$")
_OWN_END = re.compile(r'\s*(0x[0-9a-f]+) (?:"(.*?)")?')
_CABLE = re.compile(
    r'\[(\d+)\]\S*\s+"[SH]-([0-9a-f]{16})"\[(\d+)\].*# '
    r'(?:lid (\d+) lmc \d+ )?"(.*)" lid \d+ (\d+)x(\w+)'
)
_LOSSES = ("SymbolErrorCounter", "PortRcvErrors", "PortXmitDiscards")


def read_perfquery(out: Recorder) -> None:
    ports: list[PortId] = []
    for line in out.block.lines:
        if header := PERFQUERY.match(line):
            ports = _queried_ports(out, *header.groups())
            if header[2] == _ALL_PORTS:
                out.skip(ports.pop(), "the sum of all ports, which perfquery -l gives apart")
        elif line.startswith("#"):
            ports = []
        elif field := _DOTTED.match(line):
            for port in ports:
                out.count(port, field[1], field[2])


def _queried_ports(out: Recorder, lid: str | None, number: str) -> list[PortId]:
    """It prints only a LID. Without one among its arguments, it asked its own host's adapter."""
    command, in_path = out.block.command, out.host_in_path() or ""
    is_remote = re.search(r"(?<!-P) (?:0x[0-9a-f]+|[0-9,]+)(?: |$)", command.partition("perfq")[2])
    is_named = (out.block.hosts and not is_remote) or (not command and role_by_name(in_path))
    if not is_named:
        return [PortId(lid_name(int(lid or 0)), number)]
    hosts, adapter = out.hosts(), out.named_port()
    if role_by_name(hosts[0]) in ("t0", "t1") or not (adapter and is_host_port(adapter)):
        adapter = "" if role_by_name(hosts[0]) in ("t0", "t1") else lid_name(int(lid or 0))
    return [port_of(PortId(host, adapter), number) for host in hosts]


def read_query_errors(out: Recorder) -> None:
    description, node_guid, port = "", "", None
    for line in out.block.lines:
        if header := QUERY_ERRORS.match(line):
            node_guid, description = header.groups()
        elif (row := _ERRORS_OF.match(line)) and row[2] != "0":
            node = described_node(description, node_guid or row[1])
            out.evidence.nodes[guid_name(row[1])] = node
            port, values = port_of(node, row[2]), dict(re.findall(r"\[(\w+) == (\d+)", row[3]))
            # It leaves out the counters that are 0, and the ports that have only such.
            for name, value in (dict.fromkeys(_LOSSES, "0") | values).items():
                out.count(port, name, value)
            out.evidence.swept.add(port)
        elif port and "Link info:" in line and (link := LINK.search(line)):
            _read_link(out, port, link)
    if out.block.time_us != UNDATED:
        out.evidence.sweeps_us.add(out.block.time_us)


def read_link_info(out: Recorder) -> None:
    description, node_guid = "", ""
    for line in out.block.lines:
        if header := _NODE.match(line):
            node_guid, description = header.groups()
        elif "Link info:" not in line and (link := LINK.search(line)):
            guid, own = end.groups() if (end := _OWN_END.match(line)) else (node_guid, None)
            if guid:
                node = described_node(own or description, guid)
                out.evidence.nodes[guid_name(guid)] = node
                _read_link(out, port_of(node, link["port"]), link)


def _read_link(out: Recorder, port: PortId, link: re.Match[str]) -> None:
    out.evidence.nodes[lid_name(int(link["lid"]))] = _node_of(port)
    if not link["lanes"]:
        out.down(port)
        return
    lanes, each_bps = int(link["lanes"]), lane_bps(float(link["gbps"]))
    best_lanes = re.search(r"Could be (\d+)X", link["could"])
    best_gbps = re.search(r"Could be ([\d.]+) Gbps", link["could"])
    best_bps = int(best_lanes[1]) if best_lanes else lanes
    best = best_bps * (lane_bps(float(best_gbps[1])) if best_gbps else each_bps)
    out.speed(
        port,
        f"{lanes}X {link['gbps']} Gbps",
        lanes * each_bps,
        best * bool(best_lanes or best_gbps),
    )
    if link["far_port"]:
        far = described_node(link["far"], link["guid"] or "")
        if " " not in far.device:
            out.evidence.far_ends[port] = port_of(far, link["far_port"])


def _node_of(port: PortId) -> PortId:
    return PortId(port.device, "" if port.name.isdigit() else port.name.partition("/")[0])


def read_ibstat(out: Recorder) -> None:
    adapter, number, is_up = "", "1", False
    for line in out.block.lines:
        name, _, value = (each.strip() for each in line.partition(":"))
        if header := IBSTAT.match(line):
            adapter = header[1]
        elif port := re.fullmatch(r"Port (\d+)", name):
            number = port[1]
        elif name == "State":
            is_up = value != "Down"
        elif adapter and name in ("Rate", "Base lid") and (amount := re.match(r"[\d.]+", value)):
            for node in out.own_ports(adapter):
                if not is_up:
                    out.down(port_of(node, number))
                elif name == "Rate":
                    out.speed(port_of(node, number), "ibstat", float(amount[0]) * 1e9)
                else:
                    out.evidence.nodes[lid_name(int(amount[0]))] = node


def read_discovered(out: Recorder) -> None:
    node = None
    _read_live_ports(out)
    for line in out.block.lines:
        if header := DISCOVERED.match(line):
            node = out.evidence.nodes[guid_name(header[1])] = described_node(header[2], header[1])
            if header[3]:
                out.evidence.nodes[lid_name(int(header[3]))] = node
        elif node and (cable := _CABLE.match(line)):
            number, far_guid, far_number, lid, far, lanes, generation = cable.groups()
            port = port_of(node, number)
            if lid:
                out.evidence.nodes[lid_name(int(lid))] = node
            out.evidence.far_ends[port] = port_of(described_node(far, far_guid), far_number)
            if generation in GENERATIONS_BPS:
                out.speed(port, f"{lanes}x{generation}", int(lanes) * GENERATIONS_BPS[generation])


def _read_live_ports(out: Recorder) -> None:
    """Only of a whole discovery, in which each link's far end has a record too."""
    ports: dict[str, set[str]] = {}
    switches, peers, own = {}, set(), set[str]()
    for line in out.block.lines:
        if header := DISCOVERED.match(line):
            own = ports.setdefault(header[1], set())
            if line.startswith("Switch"):
                switches[header[1]] = described_node(header[2], header[1]).device
        elif link := re.match(r'\[(\d+)\][^"]*"[SH]-([0-9a-f]{16})"', line):
            own.add(link[1])
            peers.add(link[2])
    if peers and peers <= ports.keys():
        found = ((name, out.block.time_us, ports[guid]) for guid, name in switches.items())
        out.evidence.live_ports += found


def read_listed(out: Recorder) -> None:
    """The list of ports that ibnetdiscover -p prints."""
    for row in filter(None, map(LISTED.match, out.block.lines)):
        lid, number, guid, lanes, generation, far_number, far_guid, own, far = row.groups()
        node = described_node(own, guid)
        out.evidence.nodes |= {guid_name(guid): node, lid_name(int(lid)): node}
        port = port_of(node, number)
        out.evidence.far_ends[port] = port_of(described_node(far, far_guid), far_number)
        if generation in GENERATIONS_BPS:
            out.speed(port, f"{lanes}x{generation}", int(lanes) * GENERATIONS_BPS[generation])
