"""What a counter measures, by its name in SNMP, OpenConfig, SAI, Linux, InfiniBand or a `show`."""

import re
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

Side = Literal["rx", "tx"]


class Quantity(Enum):
    PACKETS = auto()
    """Those that arrived whole, or that left."""
    ALL_PACKETS = auto()
    """InfiniBand counts the damaged ones too."""
    KERNEL_PACKETS = auto()
    """Those that Linux handled, which RDMA's are not."""
    BYTES = auto()
    DAMAGED = auto()
    """Packets that arrived with a bad CRC or symbol. Most ports count each several times."""
    STOMPED = auto()
    """Those of the damaged that an earlier cut-through switch had already marked."""
    DISCARDS = auto()
    LINE_ERRORS = auto()
    """Codewords and symbols that FEC did not correct. They occur on an idle link too."""
    BER = auto()
    """The share of bits that are wrong after FEC."""
    CORRECTED = auto()
    SPEED = auto()
    LANE_SPEED = auto()
    LANES = auto()
    BEST_SPEED = auto()
    """What both ends of a link say that it could run at."""
    PCIE_SPEED = auto()
    BEST_PCIE_SPEED = auto()
    NVLINK_REPLAYS = auto()
    NVLINK_FAILURES = auto()
    ECC_FAILURES = auto()

    @cached_property
    def is_gauge(self) -> bool:
        return self.name.endswith(("SPEED", "LANES", "BER"))

    @cached_property
    def is_loss(self) -> bool:
        return self.name in ("DAMAGED", "DISCARDS", "LINE_ERRORS", "BER")


class Counter(NamedTuple):
    quantity: Quantity
    side: Side = "rx"
    scale: float = 1
    """What turns its values into bytes or into bits a second."""
    wraps: bool = False
    """Whether it has 32 bits, and goes on from 0."""
    tops: tuple[int, ...] = ()
    """The values at which it sticks, and so tells no more."""


_Q = Quantity
_IN, _OUT = "(?:rx|rcv|received?|in|input)", "(?:tx|xmit|transmit(?:ted)?|out|output)"
_PACKETS, _ERRORS = "(?:packets|pkts|frames|ok)", "err(?:or)?s?"
_DISCARDS = "(?:discards?|discarded(?:packets|pkts)?|drops?|dropped(?:pkts|packets)?|drp)"
_FULL_16, _FULL_32 = 2**16 - 1, 2**32 - 1
_IB_ERRORS = (_FULL_16, _FULL_32)


def _both_sides(pattern: str, counter: Counter) -> list[tuple[str, Counter]]:
    """`pattern` has {} for the word of the direction."""
    return [
        (pattern.replace("{}", _IN), counter),
        (pattern.replace("{}", _OUT), counter._replace(side="tx")),
    ]


_OF_THE_KERNEL = re.compile(rf"(?:nodenetwork|net)(?:{_IN}|{_OUT}){_DISCARDS}")
"""Linux drops what no socket wants, such as LLDP's frames. RDMA's packets never get there."""

# Names are in lower case, with only letters and digits. The first row that matches wins.
_WHOLE_NAMES = [
    *_both_sides(rf"(?:node(?:network|ethtool)|net){{}}{_PACKETS}", Counter(_Q.KERNEL_PACKETS)),
    ("dcgmfidev(?:gpu)?nvlink(?:error)?(?:crc|replay).*", Counter(_Q.NVLINK_REPLAYS)),
    ("dcgmfidev(?:gpu)?nvlink(?:error)?recovery(?:error.*)?", Counter(_Q.NVLINK_FAILURES)),
    ("dcgmfidevnvlinkcountlinkrecoveryfailedevents", Counter(_Q.NVLINK_FAILURES)),
    ("dcgmfideveccdbevol", Counter(_Q.ECC_FAILURES)),
    # An untrained InfiniBand port shows 4 lanes of 2.5 Gb/s.
    ("nodeinfinibandratebytespersecond", Counter(_Q.SPEED, scale=8, tops=(1_250_000_000,))),
    ("infinibandspeed", Counter(_Q.LANE_SPEED, scale=1e9)),
    ("infinibandwidth", Counter(_Q.LANES)),
]
_LAST_WORDS = [
    *_both_sides("port{}(?:pkts|packets)", Counter(_Q.ALL_PACKETS, tops=(_FULL_32,))),
    *_both_sides("portpackets{}", Counter(_Q.ALL_PACKETS, tops=(_FULL_32,))),
    *_both_sides("port{}data", Counter(_Q.BYTES, scale=4, tops=(_FULL_32,))),
    *_both_sides("port(?:{}databytes|data{}bytes)", Counter(_Q.BYTES, tops=(4 * _FULL_32,))),
    *_both_sides("port(?:{}discards?|discards{})", Counter(_Q.DISCARDS, tops=_IB_ERRORS)),
    (f"port(?:(?:rcv|receive)errors|errors{_IN})", Counter(_Q.DAMAGED, tops=_IB_ERRORS)),
    *_both_sides("(?<!stat)if{}ucastpkts", Counter(_Q.PACKETS, wraps=True)),
    *_both_sides("(?<!stat)if{}discards", Counter(_Q.DISCARDS, wraps=True)),
    ("(?<!stat)ifinerrors|dot3stats(?:fcs|symbol)errors", Counter(_Q.DAMAGED, wraps=True)),
    ("(?<!stat)etherstatscrcalignerrors", Counter(_Q.DAMAGED, wraps=True)),
    ("ifhighspeed", Counter(_Q.SPEED, scale=1e6)),
    ("ifspeed", Counter(_Q.SPEED, tops=(_FULL_32,))),
]
_AFTER_A_PREFIX = [
    *_both_sides(rf"(?:hc)?{{}}(?:ucast|unicast)?{_PACKETS}(?:ucast)?", Counter(_Q.PACKETS)),
    *_both_sides("(?:hc{}octets|(?<!if){}octets|(?<=statif){}octets)", Counter(_Q.BYTES)),
    *_both_sides(rf"{{}}(?:errs)?{_DISCARDS}", Counter(_Q.DISCARDS)),
    (
        f"{_IN}(?:{_ERRORS}(?:error)?|frame|frameerrors|symbolerr)|symbol(?:err)?",
        Counter(_Q.DAMAGED),
    ),
    (f"{_IN}?(?:crc|fcs)(?:align)?(?:{_ERRORS})?(?:frames)?", Counter(_Q.DAMAGED)),
    ("(?<=hcstats)symbolerrors", Counter(_Q.DAMAGED)),
    (f"{_IN}?stompedcrc", Counter(_Q.STOMPED)),
    (
        f"(?:phy)?(?:symbol|effective)errors?|{_IN}pcssymbolerr",
        Counter(_Q.LINE_ERRORS, tops=(_FULL_16,)),
    ),
    (
        f"{_IN}?(?:fec)?(?:un|not)corr(?:ectable|ected)?(?:fec)?(?:frames|blocks?|(?:code)?words|errors)?",
        Counter(_Q.LINE_ERRORS),
    ),
    ("(?:fecpost|postfec|symbol|effective(?:physical)?)ber", Counter(_Q.BER)),
    (
        f"{_IN}?(?:fec)?corr(?:ectable|ected)?(?:frames|blocks?|bits|symbols?|(?:code)?words|errors)?"
        f"|{_IN}?fecsymbol{_ERRORS}",
        Counter(_Q.CORRECTED),
    ),
    ("speedbytes|ratebytespersecond", Counter(_Q.SPEED, scale=8)),
]
_PREFIX = (
    "(?:.*(?:interfaces?|network|ethtool|infiniband|hca|port|if|counters|stats?|sonic|ethernet))?"
)
_COUNTERS = [
    (re.compile(f"{before}(?:{pattern})"), counter)
    for before, rows in (("", _WHOLE_NAMES), (".*", _LAST_WORDS), (_PREFIX, _AFTER_A_PREFIX))
    for pattern, counter in rows
]
_SUFFIXES = re.compile("(?:total|counter|count|extended|ext)+$")


@lru_cache(maxsize=2**14)
def counter_named(name: str) -> Counter | None:
    bare = _SUFFIXES.sub("", re.sub("[^a-z0-9]", "", name[:200].lower()))
    if _OF_THE_KERNEL.fullmatch(bare):
        return None
    if bare.endswith("phy"):  # mlx5's counters of the port itself, which RDMA passes too.
        bare = re.sub("^nodeethtool|phy$", "", bare)
    return next((counter for pattern, counter in _COUNTERS if pattern.fullmatch(bare)), None)


_LANES_BPS = {14.0625: 14, 25.78125: 25, 53.125: 50, 106.25: 100, 212.5: 200}
GENERATIONS_BPS = {
    **{"SDR": 2.5e9, "DDR": 5e9, "QDR": 10e9, "FDR10": 10e9, "FDR": 14e9},
    **{"EDR": 25e9, "HDR": 50e9, "NDR": 100e9, "XDR": 200e9},
}
"""The speed of one lane of InfiniBand."""


def lane_bps(signalled_gbps: float) -> float:
    """The speed by which a lane is sold, from the one at which it signals."""
    return _LANES_BPS.get(signalled_gbps, signalled_gbps) * 1e9
