"""The CPU time to load a fabric's wiring: `python -m benchmarks.wiring [GPUS,... [FORMAT...]]`.

It writes a rail-optimised fat tree of 64-port switches in each format, and as `planes` a table of
8 planes of 512-port switches, which has five times the cables.
"""

import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

from twin.scenario import load

Cable = tuple[str, str, str, str]
"""The lower device and its port, and then the upper."""
HOST_GPUS = 8


def fat_tree(gpus: int, down: int = 32, rails: int = HOST_GPUS) -> list[Cable]:
    """Switches have `down` links each way. A third tier joins the pods, if there are several."""
    leaves = gpus // down
    cables = [
        (f"gpu{host:05}", f"ens{rail}", f"leaf{host // down * rails + rail}", f"swp{host % down}")
        for host in range(gpus // rails)
        for rail in range(rails)
    ]
    for leaf in range(leaves):
        pod, place = divmod(leaf, down)
        for up in range(down):
            cables += [(f"leaf{leaf}", f"swp{down + up}", f"spine{pod * down + up}", f"swp{place}")]
            if leaves > down:
                cables += [(f"spine{leaf}", f"swp{down + up}", f"core{place}-{up}", f"swp{pod}")]
    return cables


def _both_ways(cables: list[Cable]) -> dict[str, list[tuple[str, str, str]]]:
    links = defaultdict(list)
    for device, port, peer, peer_port in cables:
        links[device].append((port, peer, peer_port))
        links[peer].append((peer_port, device, port))
    return links


def netbox(cables: list[Cable]) -> Iterator[str]:
    yield "ID,Device A,Termination A,Device B,Termination B,Status\n"
    yield from (f"{n},{','.join(cable)},Connected\n" for n, cable in enumerate(cables, 1))


def sonic(cables: list[Cable]) -> Iterator[str]:
    yield "StartDevice,StartPort,EndDevice,EndPort,BandWidth,VlanID,VlanMode\n"
    yield from (f"{','.join(cable)},400000,,Trunk\n" for cable in cables)


def dot(cables: list[Cable]) -> Iterator[str]:
    yield "graph cluster {\n"
    yield from ('  "{}":"{}" -- "{}":"{}";\n'.format(*cable) for cable in cables)
    yield "}\n"


def containerlab(cables: list[Cable]) -> Iterator[str]:
    yield "name: cluster\ntopology:\n  nodes:\n"
    for name in _both_ways(cables):
        yield f"    {name}:\n      kind: {'linux' if name.startswith('gpu') else 'sonic-vs'}\n"
    yield "  links:\n"
    yield from ('    - endpoints: ["{}:{}", "{}:{}"]\n'.format(*cable) for cable in cables)


def netq(cables: list[Cable]) -> Iterator[str]:
    ids = {name: f"node{number}" for number, name in enumerate(_both_ways(cables))}
    nodes = [{"id": own, "name": name, "node_type": "device"} for name, own in ids.items()]
    links = [
        {"interfaces": [{"node": ids[a], "interface": p}, {"node": ids[b], "interface": q}]}
        for a, p, b, q in cables
    ]
    yield json.dumps([{"links": links, "nodes": [{"compounded_nodes": nodes}]}])


def lldp(cables: list[Cable]) -> Iterator[str]:
    for device, links in _both_ways(cables).items():
        ports = [
            {port: {"chassis": {peer: {}}, "port": {"id": {"type": "ifname", "value": peer_port}}}}
            for port, peer, peer_port in links
        ]
        yield json.dumps({device: {"lldp": {"interface": ports}}}) + "\n"


def ibnetdiscover(cables: list[Cable]) -> Iterator[str]:
    """Each of a host's ports is an adapter, and a switch's are numbered from 1."""
    guids: dict[str, str] = {}

    def end(device: str, port: str) -> tuple[str, str, int]:
        is_switch = port.startswith("swp")
        text = f"MF0;{device}:MQM9700/U1" if is_switch else f"{device} {port}"
        guid = guids.setdefault(text, f"{'HS'[is_switch]}-{len(guids):016x}")
        return guid, text, int(port[3:]) + 1 if is_switch else 1

    records = defaultdict(list)
    for cable in cables:
        ends = end(*cable[:2]), end(*cable[2:])
        for (guid, text, port), (peer, words, peer_port) in (ends, ends[::-1]):
            records[guid, text].append(
                f'[{port}]\t"{peer}"[{peer_port}]\t# "{words}" lid 7 4xNDR\n'
            )
    for (guid, text), lines in records.items():
        kind = "Switch\t65" if guid[0] == "S" else "Ca\t1"
        yield f'\nvendid=0x2c9\ndevid=0x1021\n{kind} "{guid}"\t\t# "{text}"\n' + "".join(lines)


def slurm(cables: list[Cable]) -> Iterator[str]:
    for device, links in _both_ways(cables).items():
        if device.startswith("leaf"):
            hosts = ",".join(peer for _, peer, _ in links if peer.startswith("gpu"))
            yield f"SwitchName={device} Nodes={hosts}\n"


FORMATS: dict[str, Callable[[list[Cable]], Iterator[str]]] = {
    write.__name__: write
    for write in (netbox, sonic, dot, containerlab, netq, lldp, ibnetdiscover, slurm)
}


def planes(gpus: int) -> Iterator[str]:
    yield "device,port,peer_device,peer_port\n"
    for plane, gpu in product(range(8), range(gpus)):
        leaf, port = divmod(gpu, 256)
        yield f"nic{gpu},p{plane},pl{plane}-leaf{leaf},swp{port}\n"
        yield f"pl{plane}-leaf{leaf},swp{256 + port},pl{plane}-spine{port},swp{leaf}\n"


def main(sizes: str = "32768,131072", *formats: str) -> None:
    workload = {"step": [{"op": "compute", "time": "1ms"}]}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wiring")
        for name in formats or (*FORMATS, "planes"):
            for gpus in map(int, sizes.split(",")):
                lines = FORMATS[name](fat_tree(gpus)) if name in FORMATS else planes(gpus)
                path.write_text("".join(lines))
                fabric = {"file": str(path), "gpus_per_host": HOST_GPUS}
                fabric |= {"kind": "rail"} if name == "slurm" else {}
                start_s = time.process_time()
                loaded = load({"fabric": fabric, "workload": workload}).fabric
                took_s, megabytes = time.process_time() - start_s, path.stat().st_size / 1e6
                print(f"{name:14} {loaded.gpus:8,} GPUs {megabytes:6.1f} MB {took_s:6.1f} s")
                del loaded


if __name__ == "__main__":
    main(*sys.argv[1:])
