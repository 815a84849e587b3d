"""Reads one rank's Chakra file: a header and then nodes, each behind its length."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from workloads.traces.ops import LARGEST_BYTES, LONGEST_PS, Kind, Roofline, TraceError

_METADATA, _COMPUTE, _SEND, _RECEIVE, _COLLECTIVE = 1, 4, 5, 6, 7
_KINDS: dict[int, Kind] = {
    0: "all_reduce",
    1: "reduce",
    2: "all_gather",
    3: "gather",
    4: "scatter",
    5: "broadcast",
    6: "all_to_all",
    7: "reduce_scatter",
    8: "reduce_scatter",
    9: "barrier",
}
_PS_PER_US = 10**6
_MOST_OPS = 1e30
_MOST_CALLERS = 4
"""A kernel is launched by nccl:send, record_param_comms and c10d::send, or by some of them."""
_PEER_ARGUMENTS = {
    "send": re.compile(
        r"nccl:send \d+->(\d{1,9})\b|c10d::send\b.*, (\d{1,9}), -?\d+\]$"
        r"|record_param_comms.*?, (\d{1,9}), .send.,"
    ),
    "receive": re.compile(
        r"nccl:recv \d+<-(\d{1,9})\b|c10d::recv_\b.*, (\d{1,9}), -?\d+\]$"
        r"|record_param_comms.*?, (\d{1,9}), .recv.,"
    ),
}
"""Where PyTorch's ops have the peer, in their name followed by their inputs."""
_GROUP = re.compile(r'\{[^{}]*"pg_name"[^{}]*\}')


@dataclass(frozen=True)
class Call:
    """One rank's part in a collective, a send or a receive."""

    kind: str
    size_bytes: int | None
    group: str
    peer: int | None
    tag: int
    place: str
    """The file, the rank and the node, for messages."""
    peer_in_group: int | None = None
    """The peer's place in the process group, by which the host's op names it."""

    @property
    def described(self) -> str:
        return self.kind + ("" if self.size_bytes is None else f" of {self.size_bytes} bytes")


@dataclass(frozen=True)
class ChakraEntry:
    id: int
    name: str
    needs: list[int]
    start_us: int
    time_ps: int
    on_cpu: bool
    stream: int | None
    """The GPU stream or the CPU thread, in a capture."""
    call: Call | None
    is_derived: bool
    """Whether its time comes from the GPU's speed."""


@dataclass(frozen=True)
class RankFile:
    name: str
    rank: int
    entries: list[ChakraEntry]
    groups: dict[str, list[int]]
    """The process groups that it declares."""
    has_tensors: bool
    """Whether its compute has inputs, as that of a capture has."""

    def place(self, entry: ChakraEntry) -> str:
        return _place(self.name, self.rank, entry.id, entry.name)


def _place(name: str, rank: int, node: int, label: str) -> str:
    return f"{name}: rank {rank}, node {node}" + (f" ({label[:60]})" if label else "")


def read_rank(content: bytes, name: str, rank: int, roofline: Roofline) -> RankFile:
    nodes = _nodes(content, name, rank)
    # Captures hold control dependencies on nodes that are not there, so those are a last resort.
    by_id, has_data_deps = {node.id: node for node in nodes}, any(n.data_deps for n in nodes)
    entries = []
    groups: dict[str, list[int]] = {}
    for node in nodes:
        attributes = {
            each.name: getattr(each, field)
            for each in node.attr
            if (field := each.WhichOneof("value")) and field.endswith("_val")
        }
        if has_data_deps:
            needs = list(node.data_deps)
        else:
            needs = [each for each in node.ctrl_deps if each in by_id and each != node.id]
        place = _place(name, rank, node.id, node.name)
        entry = _entry(node, attributes, needs, place, roofline)
        if (call := entry.call) and call.peer is None:
            call = replace(call, peer_in_group=_peer_in_group(node, call.kind, by_id))
            entry = replace(entry, call=call)
        entries.append(entry)
        if node.type == _METADATA:
            groups |= _declared_groups(node.inputs.values, place)
    has_tensors = any(node.type == _COMPUTE and node.inputs.shapes.strip("[], ") for node in nodes)
    return RankFile(name, rank, entries, groups, has_tensors)


def _peer_in_group(node: Any, kind: str, by_id: Mapping[int, Any]) -> int | None:
    """The peer that the node or its callers name. In a capture, a control dependency is the
    caller."""
    for _ in range(_MOST_CALLERS + 1):
        if match := _PEER_ARGUMENTS[kind].match(f"{node.name} {node.inputs.values}"):
            return int(next(filter(None, match.groups())))
        if len(node.ctrl_deps) != 1 or (node := by_id.get(node.ctrl_deps[0])) is None:
            break
        if node.type in (_SEND, _RECEIVE) and any(each.name == "comm_size" for each in node.attr):
            break  # That is an earlier call, with a peer of its own.
    return None


def _nodes(content: bytes, name: str, rank: int) -> list[Any]:
    try:
        from chakra.schema.protobuf import et_def_pb2 as schema
        from google.protobuf.message import DecodeError
    except ImportError:
        raise TraceError(
            f"{name}: reading a Chakra trace needs the package mlc-chakra; "
            "install it with: pip install 'mrc-twin[chakra]'"
        ) from None
    nodes: list[Any] = []
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        for number, record in enumerate(_records(content)):
            if number:
                nodes.append(schema.Node.FromString(record))
            else:
                schema.GlobalMetadata.FromString(record)
    except EOFError:
        fault = "is truncated"
    except (DecodeError, gzip.BadGzipFile, zlib.error):
        fault = "is damaged, or is not a Chakra execution trace"
    else:
        if nodes:
            return nodes
        fault = "is truncated: it holds no nodes"
    where = f", after node {nodes[-1].id}" if nodes else ""
    raise TraceError(f"{name}: rank {rank}{where}: the file {fault}")


def _records(content: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(content):
        length = 0
        for shift, byte in enumerate(content[at : at + 10]):
            length |= (byte & 0x7F) << 7 * shift
            if byte < 0x80:
                break
        at += shift + 1 + length
        if byte >= 0x80 or at > len(content):
            raise EOFError
        yield content[at - length : at]


def _entry(
    node: Any, attributes: dict[str, Any], needs: list[int], place: str, roofline: Roofline
) -> ChakraEntry:
    on_cpu = bool(attributes.get("is_cpu_op"))
    call = _call(node.type, attributes, on_cpu, place)
    # What a call took where it was captured is what the twin is there to work out.
    is_work = _METADATA < node.type < _SEND
    time_ps, is_derived = node.duration_micros * _PS_PER_US * is_work, False
    if is_work and not time_ps:
        work = [_amount(attributes, name, place) for name in ("num_ops", "tensor_size")]
        if is_derived := any(work):
            time_ps = roofline.time_ps(*work)
    if time_ps > LONGEST_PS:
        raise TraceError(f"{place}: lasts {time_ps // _PS_PER_US}us, which is more than a day")
    stream = attributes.get("tid") if on_cpu else attributes.get("stream", attributes.get("tid"))
    return ChakraEntry(
        node.id, node.name, needs, node.start_time_micros, time_ps, on_cpu, stream, call, is_derived
    )


def _amount(attributes: dict[str, Any], name: str, place: str) -> float:
    value = attributes.get(name, 0)
    with suppress(ValueError):
        if 0 <= float(value) <= _MOST_OPS:
            return float(value)
    raise TraceError(f"{place}: its {name} cannot be {value!r}")


def _call(node_type: int, attributes: dict[str, Any], on_cpu: bool, place: str) -> Call | None:
    is_wrapper = on_cpu and "comm_size" not in attributes and "comm_type" not in attributes
    if node_type not in (_SEND, _RECEIVE, _COLLECTIVE) or is_wrapper:
        return None

    def number(name: str, least: int = 0) -> int:
        if name not in attributes:
            raise TraceError(f"{place}: has no {name}")
        value = attributes[name]
        if not isinstance(value, int) or not least <= value <= LARGEST_BYTES:
            raise TraceError(f"{place}: its {name} cannot be {value!r}")
        return value

    kind: str
    peer: int | None
    if node_type == _COLLECTIVE:
        if (code := number("comm_type")) not in _KINDS:
            raise TraceError(f"{place}: its comm_type, {code}, is not a known collective")
        kind, peer = _KINDS[code], 0
    else:
        kind = "send" if node_type == _SEND else "receive"
        key = "comm_dst" if node_type == _SEND else "comm_src"
        peer = number(key) if key in attributes else None
    is_sized = kind != "barrier" and (kind != "receive" or "comm_size" in attributes)
    tag = number("comm_tag", -LARGEST_BYTES) if "comm_tag" in attributes else 0
    group = str(attributes.get("pg_name", ""))
    return Call(kind, number("comm_size") if is_sized else None, group, peer, tag, place)


def _declared_groups(values: str, place: str) -> dict[str, list[int]]:
    """The process groups, which PyTorch lists as JSON in a Python list. No ranks means all."""
    groups = {}
    for text in _GROUP.findall(values):
        try:
            group = json.loads(text)
            ranks = group.get("ranks") or range(min(group.get("group_size", 0), 2**24))
            groups[str(group["pg_name"])] = list(dict.fromkeys(map(int, ranks)))
        except (ValueError, TypeError, KeyError):
            raise TraceError(f"{place}: its list of process groups cannot be read") from None
    return groups
