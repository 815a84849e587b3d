"""Keeps a run folder of release 0.1.0 the cluster that it was.

A folder's scenario.yaml has every default spelt out, so only keys that are newer than the folder
can change what it simulates. `ROWS` has each such key, with the value that 0.1.0 behaved as.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

Section = dict[str, Any]


class Row(NamedTuple):
    section: Literal["fabric", "transport", "job"]
    """`job` is the workload and each of the other jobs."""
    key: str
    """Within the section, with dots, as in `parallel.order`."""
    value: object
    """As a file has it."""
    applies: Callable[[Section], object] = lambda section: True
    """Whether a section, as it was written, takes the key: a key without effect is refused. It
    also sees the fabric's `gpus_per_node`."""


def of_kind(*kinds: str) -> Callable[[Section], bool]:
    return lambda section: section.get("kind") in kinds


def having(key: str) -> Callable[[Section], bool]:
    return lambda section: section.get(key) is not None


def _has_dcqcn(section: Section) -> bool:
    return section.get("congestion_control") == "dcqcn"


def _has_mrcs_nscc(section: Section) -> bool:
    return (section.get("kind"), section.get("congestion_control")) == ("mrc", "nscc")


def _size(job: Section, axis: str) -> int:
    sizes = job.get("parallel")
    size = sizes.get(axis) if isinstance(sizes, dict) else None
    return size if isinstance(size, int) else 1


def _derives_compute(job: Section) -> object:
    return job.get("model") and (not job.get("forward_time") or _size(job, "pp") > 1)


def _may_overlap(job: Section) -> bool:
    exchanges = any(_size(job, axis) > 1 for axis in ("tp", "cp", "ep"))
    return exchanges or job.get("data_parallel") == "sharded"


def _has_experts_without_relays(job: Section) -> bool:
    """0.1.0 sent a token for each expert, unless its group had several GPUs in several nodes."""
    stride, ep, node = _size(job, "tp") * _size(job, "cp"), _size(job, "ep"), job["gpus_per_node"]
    return ep > 1 and not (isinstance(node, int) and stride < node < stride * ep)


ROWS: tuple[Row, ...] = (
    Row("transport", "adaptive_retransmission", False, of_kind("roce")),
    Row("transport", "dcqcn_first_alpha", 1, _has_dcqcn),
    Row("transport", "dcqcn_byte_counter", 0, _has_dcqcn),
    Row("job", "library", "ideal"),
    Row("transport", "remap_time", "0s", of_kind("mrc")),
    Row("transport", "resend_margin", "1h", of_kind("mrc")),
    Row("transport", "min_window", "100%", _has_mrcs_nscc),
    Row("transport", "skip_for_max", "0s", having("skip_for")),
    Row("job", "parallel.order", "tp-cp-ep-pp-dp", having("model")),
    Row("job", "spare", "part", having("restart_takes")),
    Row("job", "compute", "flops", _derives_compute),
    Row("job", "overlap", 0, _may_overlap),
    Row("job", "dispatch", "all_to_all", _has_experts_without_relays),
)

_ALWAYS_WRITTEN = {
    "fabric": (
        *("kind", "gpus", "planes", "link_rate", "gpus_per_node"),
        *("link_latency", "switch_latency", "uplink_latency", "nic_latency"),
    ),
    "transport": ("kind", "mtu", "qps_per_peer", "max_write", "first_psn"),
}


def is_of_release(data: Mapping[str, object]) -> bool:
    """Whether 0.1.0 saved this scenario. It spelt out far more than a person does, and it could not
    write `fabric.gpus_per_host`, which every later version does."""
    sections = {name: each for name, each in data.items() if isinstance(each, Mapping)}
    return (
        data.keys() >= {"format", "name", "seed", "fidelity", "payload"}
        and all(key in sections.get(name, ()) for name, ks in _ALWAYS_WRITTEN.items() for key in ks)
        and "gpus_per_host" not in sections["fabric"]
    )


def restore(data: Section) -> None:
    """Adds the keys of `ROWS` to a scenario that 0.1.0 saved. Any that it has already win."""
    node = {"gpus_per_node": next(_sections(data, "fabric"), {}).get("gpus_per_node")}
    for row in ROWS:
        *outer, key = row.key.split(".")
        for section in (each for each in _sections(data, row.section) if row.applies(node | each)):
            holder: Any = section
            for name in outer:
                holder = holder.get(name) if isinstance(holder, dict) else None
            if isinstance(holder, dict):
                holder.setdefault(key, row.value)


def _sections(data: Section, name: str) -> Iterator[Section]:
    found = [data.get("workload" if name == "job" else name)]
    if name == "job" and isinstance(others := data.get("other_jobs"), dict):
        found += others.values()
    return (each for each in found if isinstance(each, dict))
