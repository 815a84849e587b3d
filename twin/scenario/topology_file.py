"""Reads htsim's two-tier topologies (.topo files) as the entries of a `fabric` section."""

from twin.scenario.problems import NOT_SUPPORTED, ScenarioError, advice
from twin.scenario.text import decode

_HEADER = ("Nodes", "Tiers", "Podsize")
_TIER = (
    *("Downlink_speed_Gbps", "Radix_Down", "Radix_Up", "Oversubscribed", "Bundle"),
    *("Downlink_Latency_ns", "Switch_Latency_ns", "Queue_Up", "Queue_Down"),
)
_MAY_BE_ZERO = ("Tier", "Downlink_Latency_ns", "Switch_Latency_ns")
_DEFAULTS = {"Oversubscribed": 1, "Bundle": 1, "Switch_Latency_ns": 0}

HTSIM_DEFAULTS: dict[str, object] = {"nic_latency": "0s", "ecn_last_hop": True}
"""Where htsim differs from the twin, beyond what its file says. A scenario may override these."""


class _Block:
    """The header or a tier: its values, each with its line."""

    def __init__(self, file: str, title: str, line: int, keys: tuple[str, ...]) -> None:
        self.file, self.title, self.line, self.keys = file, title, line, keys
        self.values: dict[str, tuple[int, int]] = {}

    def __getitem__(self, key: str) -> int:
        if key in self.values:
            return self.values[key][0]
        if key not in _DEFAULTS:
            raise ScenarioError(f"{self.file}:{self.line}: {self.title} lacks `{key} N`")
        return _DEFAULTS[key]

    def require(self, holds: bool, key: str, message: str) -> None:
        if not holds:
            line = self.values.get(key, (0, self.line))[1]
            raise ScenarioError(f"{self.file}:{line}: {key} {message}")


def _blocks(text: str, name: str) -> dict[int | None, _Block]:
    block = _Block(name, "the header", 1, _HEADER)
    blocks: dict[int | None, _Block] = {None: block}
    for line, raw in enumerate(text.split("\n"), start=1):
        words = raw.partition("#")[0].split()
        if not words:
            continue
        known = (*block.keys, "Tier")
        key = next((key for key in known if key.lower() == words[0].lower()), None)
        if key is None:
            problem = f"{words[0][:40]!r} is not a key of {block.title}; {advice(words[0], known)}"
            raise ScenarioError(f"{name}:{line}: {problem}")
        is_number = len(words) == 2 and words[1].isascii() and words[1].isdecimal()
        if not is_number or (int(words[1]) == 0 and key not in _MAY_BE_ZERO):
            least = "" if key in _MAY_BE_ZERO else " above 0"
            raise ScenarioError(f"{name}:{line}: {key} takes one whole number{least}, in digits")
        value = int(words[1])
        if (value in blocks) if key == "Tier" else (key in block.values):
            raise ScenarioError(f"{name}:{line}: {' '.join(words)} repeats an earlier line's key")
        if key == "Tier":
            blocks[value] = block = _Block(name, f"Tier {value}", line, _TIER)
        else:
            block.values[key] = value, line
    return blocks


def _check_shape(header: _Block, t0: _Block, t1: _Block) -> None:
    nodes, down, up, bundle = header["Nodes"], t0["Radix_Down"], t0["Radix_Up"], t1["Bundle"]
    header.require(
        header["Podsize"] == nodes, "Podsize", f"must equal Nodes, {nodes}, with 2 tiers"
    )
    t0.require(nodes % down == 0, "Radix_Down", f"must divide the {nodes} nodes")
    t0.require(t0["Bundle"] == 1, "Bundle", "must be 1 on Tier 0: a host has one link")
    t1.require(up % bundle == 0, "Bundle", f"must divide Tier 0's Radix_Up, {up}")
    t1.require("Radix_Up" not in t1.values, "Radix_Up", "cannot be on the top tier")
    t1.require(t1["Oversubscribed"] == 1, "Oversubscribed", "must be 1 on the top tier")
    needed = nodes // down * bundle
    t1.require(t1["Radix_Down"] == needed, "Radix_Down", f"must be {needed}, to reach every ToR")
    ratio = down * t0["Downlink_speed_Gbps"] / (up * t1["Downlink_speed_Gbps"])
    message = f"must be {ratio:g}, which is what the radixes and speeds give"
    t0.require(t0["Oversubscribed"] == ratio, "Oversubscribed", message)


def _queue(t0: _Block, t1: _Block) -> dict[str, object]:
    places = ((t0, "Queue_Down"), (t0, "Queue_Up"), (t1, "Queue_Down"))
    t1.require("Queue_Up" not in t1.values, "Queue_Up", "cannot be on the top tier")
    given = [(block, key) for block, key in places if key in block.values]
    if not given:
        return {}
    block, key = given[0]
    is_uniform = len(given) == len(places) and all(b[k] == block[key] for b, k in given)
    message = f"that differs between ports {NOT_SUPPORTED}; give all three queues one size, or none"
    block.require(is_uniform, key, message)
    return {"queue": f"{block[key]}B"}


def read_topology(content: bytes, name: str) -> dict[str, object]:
    blocks = _blocks(decode(content, name), name)
    header = blocks.pop(None)
    header.require(header["Tiers"] == 2, "Tiers", f"other than 2 {NOT_SUPPORTED}")
    header.require(
        set(blocks) == {0, 1}, "Tiers", "2 needs a `Tier 0` and a `Tier 1`, and no other"
    )
    t0, t1 = blocks[0], blocks[1]
    _check_shape(header, t0, t1)
    return {
        "gpus": header["Nodes"],
        "planes": 1,
        "gpus_per_t0": t0["Radix_Down"],
        "t1_per_plane": t0["Radix_Up"] // t1["Bundle"],
        "links_per_pair": t1["Bundle"],
        "link_rate": f"{t0['Downlink_speed_Gbps']}Gb/s",
        "uplink_rate": f"{t1['Downlink_speed_Gbps']}Gb/s",
        "link_latency": f"{t0['Downlink_Latency_ns']}ns",
        "uplink_latency": f"{t1['Downlink_Latency_ns']}ns",
        "switch_latency": f"{t0['Switch_Latency_ns']}ns",
        "t1_latency": f"{t1['Switch_Latency_ns']}ns",
        **_queue(t0, t1),
    }
