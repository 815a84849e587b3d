"""The standing of every physical or protocol constant: published, calibrated or assumed.

The defaults themselves are in the settings' models. docs/constants.md, `twin sweep --assumptions`
and the checks of a comparison's winner are made from this table. Every numeric key of `fabric`,
`transport`, `clustermapper` and `workload` has a row here, or is among the `CHOICES`.
"""

from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import ClassVar, Literal

from twin.scenario.model import SettingsModel, notation_of

End = Literal["low", "high"]
ENDS: tuple[End, End] = "low", "high"


class Need(Enum):
    """What a run must have for a constant to act in it."""

    NOTHING = "nothing"
    TRAFFIC = "traffic on the fabric"
    COLLECTIVE = "a collective"
    FULL_QUEUE = "a queue that overflows"
    MANY_QPS = "more QPs than a NIC's fast memory holds"
    LOSS = "a lost packet"
    CARRIER = "a link that loses carrier"
    NIC_PORT = "a NIC's port that loses carrier"
    SILENCE = "a QP that waits out its timeout"


@dataclass(frozen=True)
class Constant:
    standing: ClassVar[str]

    key: str
    _: KW_ONLY
    under: tuple[str, ...] = ()
    """The transports for which the row holds, if not all that have the key."""

    @property
    def section(self) -> str:
        return self.key.rpartition(".")[0]

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]

    def holds_under(self, transport: str) -> bool:
        return not self.under or transport in self.under

    def attribute_of(self, model: type[SettingsModel]) -> str | None:
        """The field that has this key, if the section's kind takes it."""
        fields = model.model_fields.items()
        return next((name for name, field in fields if field.alias == self.name), None)


@dataclass(frozen=True)
class Published(Constant):
    standing = "published"

    source: str


@dataclass(frozen=True)
class Calibrated(Constant):
    standing = "calibrated"

    measurement: str
    """The figure that it was fitted to, which is then no evidence for the model."""


@dataclass(frozen=True)
class Assumed(Constant):
    standing = "assumed"

    low: str
    high: str
    """Each end is a value as a file has it or, like `2x`, a factor of the default."""
    need: Need
    better: End | None
    """The end that can only help a job, or None if either may. Comparisons try only constants that
    have one, as they move several at once."""
    why: str

    def end_for(self, settings: SettingsModel, end: End) -> str:
        """One end of the range in a loaded section, as a file has it."""
        text: str = getattr(self, end)
        if not text.endswith("x"):
            return text
        name = self.attribute_of(type(settings)) or ""
        notation, default = notation_of(type(settings).model_fields[name]), getattr(settings, name)
        assert notation
        if text == "1x":
            return str(notation.write(default))
        value = float(f"{default * float(text[:-1]):.3g}")
        return str(notation.write(round(value) if isinstance(default, int) else value))


_PAPER = "The MRC paper, arXiv:2605.04333"
_SPEC = "OCP MRC Specification 1.0"
_DOCA = "NVIDIA DOCA, DCQCN CC Parameters"
_DCQCN = f"{_DOCA}; for Pollara, AMD's recommended values, read in NVIDIA's units"
_ECN = "Cumulus Linux's RoCE profile; for a Tomahawk, SONiC's default lossless profile"
_PLUGIN = "Microsoft's MRC plugin for NCCL"
_SPRAYING = ("mrc", "uet")

# fmt: off
_FABRIC = (
    Published("fabric.nvlink_rate", "The GPUs' data sheets"),
    Assumed("fabric.nvlink_latency", "0.5x", "2x", Need.NOTHING, "low",
            "NCCL's tuner allows 0.6 µs for a hop under LL, and up to 4 with a protocol's own."),
    Calibrated("fabric.nic_latency", f"{_PAPER}: a 2-byte Write within a T0 takes 5.09 µs"),
    Calibrated("fabric.switch_latency", f"{_PAPER}: the same across a T1 takes 6.54 µs"),
    Calibrated("fabric.link_latency", "With `switch_latency`: the figure fixes only their sum"),
    Assumed("fabric.detours", "25%", "75%", Need.TRAFFIC, None,
            "Nothing is published of MRC on such a fabric."),
)

_QUEUES = (
    Assumed("fabric.queue", "0.5x", "4x", Need.TRAFFIC, None,
            "The default is uet-htsim's, or for InfiniBand twice what its credits need.",
            under=(*_SPRAYING, "infiniband")),
    Calibrated("fabric.trim_min", f"{_PAPER}, fig. 18c: an incast is shared evenly",
               under=_SPRAYING),
    Assumed("fabric.shared_buffer_alpha", "0.25x", "4x", Need.TRAFFIC, None,
            "Operators choose it, in powers of two."),
    Assumed("fabric.control_queue", "0.25x", "2x", Need.FULL_QUEUE, "high",
            "The default is uet-htsim's."),
    Assumed("fabric.control_burst", "8", "127", Need.FULL_QUEUE, None,
            f"{_SPEC} gives control a high priority, and no weight."),
    Assumed("fabric.ecn_min", "0.5x", "3x", Need.TRAFFIC, None,
            "The default is uet-htsim's. SONiC's lossy profiles mark later.", under=_SPRAYING),
    Assumed("fabric.ecn_max", "0.5x", "1.25x", Need.TRAFFIC, None,
            "Likewise, up to a full queue.", under=_SPRAYING),
)

_EVERY_TRANSPORT = (
    Published("transport.mtu", "The largest of RoCEv2 and InfiniBand, and the MRC API's example"),
    Published("transport.qps_per_peer", "NCCL_IB_QPS_PER_CONNECTION's default, for each port"),
    Published("transport.max_write", "NCCL 2.30, `transport/net.cc`"),
    Assumed("transport.qp_state", "0.5x", "2x", Need.MANY_QPS, "low",
            "The default is from a secondary source."),
    Assumed("transport.qp_memory", "0.5x", "2x", Need.MANY_QPS, "high", "Likewise."),
    Assumed("transport.qp_miss", "0.5us", "4us", Need.MANY_QPS, "low",
            "One to a few reads over PCIe."),
    Assumed("transport.reroute_after", "100us", "50ms", Need.CARRIER, "low",
            "The switch's chip or its software may do it."),
    Assumed("transport.converge_after", "0.25x", "10x", Need.CARRIER, "low",
            "BGP takes from 0.1 s to several seconds.",
            under=("mrc", "uet", "roce")),
    Assumed("transport.converge_after", "1s", "20s", Need.CARRIER, "low",
            "OpenSM sweeps every 10 s, and takes up to 20 s on a very large fabric.",
            under=("infiniband",)),
)

_MULTIPATH = (
    Published("transport.evs", f"{_PAPER}: 128 to 256 for a QP"),
    Assumed("transport.mpr", "4", "32", Need.TRAFFIC, "high",
            f"{_SPEC}, §11.1, suggests 8, and up to 32."),
    Assumed("transport.max_write_imm", "32", "256", Need.TRAFFIC, "high",
            "The same suggests 32, and the MRC API's example has 128."),
    Assumed("transport.sack_threshold", "4KiB", "64KiB", Need.TRAFFIC, None,
            "The specification gives none. The default is uet-htsim's."),
    Assumed("transport.loss_margin", "0.5x", "4x", Need.LOSS, "low",
            "The specification leaves loss detection to the vendor."),
    Published("transport.target_delay", "Ultra Ethernet Specification 1.0, §3.6.13.3"),
    Assumed("transport.receive_buffer", "0.25x", "4x", Need.TRAFFIC, "high",
            "No NIC's is published."),
)

_MRC = (
    Published("transport.timeout", f"{_PLUGIN}: NCCL_MRC_TIMEOUT", under=("mrc",)),
    Published("transport.linear_retries", f"{_PLUGIN}: the retry count", under=("mrc",)),
    Assumed("transport.exponential_retries", "0", "7", Need.SILENCE, "high",
            "The plugin sets none. Seven doubled waits would fail a silent QP after 92 s, not 8.6.",
            under=("mrc",)),
    Calibrated("transport.resend_margin", f"{_PAPER}, fig. 16: a third of the rate at 1% loss"),
    Assumed("transport.remap_time", "50ms", "250ms", Need.NIC_PORT, "low",
            "The paper's 4 QPs take under 1 s, and a production NIC's 8 to 32 take seconds."),
    Assumed("transport.remap_limit", "2s", "60s", Need.NIC_PORT, "low",
            "The paper has a few seconds for many QPs. The default is 32 QPs at 250 ms."),
    Assumed("transport.min_window", "0.01%", "100%", Need.FULL_QUEUE, None,
            "UET's NSCC stops at one packet. No MRC NIC's least window is published."),
    Assumed("transport.backup_evs", "0x", "2x", Need.LOSS, None,
            "ConnectX-8 has a backup set, of unpublished size."),
    Assumed("transport.reverse_evs", "1x", "4x", Need.TRAFFIC, None,
            "The paper has a small set, with at least one for each plane."),
    Assumed("transport.ev_min_active", "1", "8", Need.LOSS, None,
            "The MRC API has the setting, and no value."),
    Assumed("transport.tail_probe_after", "0.5x", "4x", Need.LOSS, "low",
            "The use of probes is left to the vendor. uet-htsim waits 3 base RTTs."),
    Assumed("transport.skip_for", "0x", "8x", Need.TRAFFIC, None,
            "The specification leaves it open: from one turn to several round trips."),
    Assumed("transport.skip_for_max", "100us", "10ms", Need.TRAFFIC, None,
            "The default leaves a congested EV untried for as long as a dead one goes unprobed."),
    Assumed("transport.probe_period", "20us", "1ms", Need.LOSS, None,
            "From about a round trip to Clustermapper's period."),
    Assumed("transport.probe_period_max", "100us", "100ms", Need.LOSS, None,
            "The paper says only that a path is soon used again."),
    Assumed("transport.probe_successes", "1", "10", Need.LOSS, None,
            "The paper says only that enough must succeed."),
    Assumed("transport.port_status_delay", "0s", "10ms", Need.NIC_PORT, "low",
            "The data path or the firmware may send it."),
    Published("transport.usids_per_address", f"{_SPEC}, §9.2"),
)

_UET = (
    Assumed("transport.timeout", "6", "12", Need.LOSS, "low",
            "The default outlasts full queues, as uet-htsim's does.", under=("uet",)),
    Assumed("transport.linear_retries", "3", "7", Need.SILENCE, "high",
            "The default is the MRC API's example, and the most.", under=("uet",)),
    Assumed("transport.exponential_retries", "10", "17", Need.SILENCE, "high",
            "They set the time to failure, which is not published.", under=("uet",)),
    Assumed("transport.header", "64B", "146B", Need.TRAFFIC, "low",
            "From uet-htsim's size to that over IPv6."),
    Assumed("transport.ack", "64B", "122B", Need.TRAFFIC, "low", "Likewise."),
)

_ROCE_AND_INFINIBAND = (
    Assumed("transport.ib_timeout", "20", "22", Need.SILENCE, "high",
            "It sets the time to failure. NCCL's default of 20 gives 30 s by NVIDIA's formula, but "
            "Alibaba's job outlived 1 min without a link, and not 2 (HPN, §9.3)."),
    Published("transport.ib_retry_count", "NCCL's default of NCCL_IB_RETRY_CNT"),
    Assumed("transport.ack_every", "1", "16", Need.TRAFFIC, None,
            "NICs coalesce their ACKs, by unpublished rules."),
    Assumed("transport.window", "0.25x", "1x", Need.TRAFFIC, None, "No NIC's is published."),
    Assumed("transport.reorder_wait", "100us", "10ms", Need.LOSS, "low",
            "It must outlast the longest queue."),
    Assumed("transport.shield_notify_after", "1ms", "10ms", Need.CARRIER, "low",
            "Mellanox claims 5,000 times the speed of the subnet manager."),
)

_ROCE = (
    Assumed("transport.early_timeout", "0.25x", "1x", Need.LOSS, "low",
            "ConnectX's default profile is not published. Users see resends after 2 ms or more."),
    Assumed("transport.early_timeout_max", "2ms", "70ms", Need.LOSS, "low",
            "Likewise. They have seen up to 16 ms. Other NICs are taken to do the same."),
    Published("fabric.shared_buffer", "SONiC's largest pool for the switch model, or for "
              "Tomahawk 6 its data sheet", under=("roce",)),
    Published("fabric.ecn_min", _ECN, under=("roce",)),
    Published("fabric.ecn_max", _ECN, under=("roce",)),
    Published("transport.ecn_pmax", _ECN),
    Published("transport.cnp_gap", _DOCA),
    Published("transport.dcqcn_g", _DCQCN),
    Published("transport.dcqcn_first_alpha", _DCQCN),
    Published("transport.dcqcn_alpha_period", _DCQCN),
    Published("transport.dcqcn_cut_period", _DCQCN),
    Published("transport.dcqcn_rise_period", _DCQCN),
    Published("transport.dcqcn_byte_counter", _DCQCN),
    Published("transport.dcqcn_fast_rises", _DCQCN),
    Published("transport.dcqcn_additive", _DCQCN),
    Published("transport.dcqcn_hyper", _DCQCN),
    Published("transport.dcqcn_min_rate", _DOCA),
)

_CLUSTERMAPPER = (
    Published("clustermapper.period", f"{_PAPER}: every link, every millisecond"),
    Assumed("clustermapper.misses", "1", "10", Need.LOSS, None, "Its rules are not published."),
    Assumed("clustermapper.memory", "100", "10000", Need.LOSS, None, "Likewise."),
)

_WORKLOAD = (
    Published("workload.timeout", "PyTorch's default for NCCL"),
    Calibrated("workload.efficiency",
               "NVIDIA's Megatron-Bridge performance summary: the newest run of each set-up"),
    Assumed("workload.overlap", "0%", "100%", Need.NOTHING, "high",
            "Megatron's core overlaps none of this traffic by default, and tuned recipes most."),
    Calibrated("workload.launch_time",
               "Azure's AI benchmarking guide: the smallest all-reduce on 4 GB200 takes 16 µs"),
    Assumed("workload.host_delay", "0.3us", "2us", Need.COLLECTIVE, "low",
            "NCCL's tuner allows 1 µs for posting, and 2 on AMD's CPUs."),
    Published("workload.nvlink_efficiency",
              "Rings on 8 H100 (nccl-tests issue 212) and on 8 B200 (stas00/ml-engineering)"),
    Published("workload.nvls_efficiency",
              "The same under NVLS, and for larger groups 72 GB200 (coreweave/nccl-tests)"),
    Assumed("workload.jitter", "0%", "5%", Need.NOTHING, "low",
            "Slow workers are rarely a slow job's main cause (arXiv:2505.05713)."),
    Assumed("workload.speed_spread", "0%", "5%", Need.NOTHING, "low",
            "The same. The fitted efficiency includes the spread of NVIDIA's own clusters."),
    Assumed("workload.skew", "1", "1.5", Need.NOTHING, "low",
            "It depends on how the model balances its experts."),
)

_RATES = (
    Published("rates.host.mtbf_hours", "Llama 3, arXiv:2407.21783, table 5"),
    Published("rates.nic.mtbf_hours", "The same"),
    Published("rates.nic-link.mtbf_hours", "Alibaba HPN, SIGCOMM 2024"),
    Published("rates.nic-link.lasts", "The median of InfiniteHBD's trace"),
    Published("rates.switch-link.mtbf_hours", "Huawei: 0.4% of optics a year"),
    Assumed("rates.switch-link.lasts", "4h", "168h", Need.NOTHING, "low",
            "A repair takes from hours to a week."),
    Assumed("rates.switch-link-flap.mtbf_hours", "0.5x", "10x", Need.NOTHING, "high",
            "The default is one cluster's peak (the MRC paper, fig. 5), on a guess at its links."),
    Assumed("rates.switch-link-flap.lasts", "1s", "40s", Need.NOTHING, "low",
            "No distribution is published."),
    Published("rates.t0.mtbf_hours", "Alibaba HPN, SIGCOMM 2024"),
    Published("rates.t0.lasts", "Azure (Singh et al., CCR 2021)"),
    Published("rates.upper-switch.mtbf_hours", "The same"),
    Published("rates.upper-switch.lasts", "The same"),
)

CHOICES = {
    "fabric": (
        "gpus", "planes", "link_rate", "uplink_rate", "core_rate", "gpus_per_node", "gpus_per_host",
        "radix", "gpus_per_t0", "t1_per_plane", "links_per_pair", "oversubscription", "tiers",
        "gpus_per_pod", "gpus_per_group", "core_links_per_pair", "n", "k", "rails",
        "uplink_latency", "t1_latency", "core_latency", "core_switch_latency",
    ),
    "transport": (
        "first_psn", "receive_rate", "dynamic_mpr_pool", "retire_after_failed_probes",
        "pfc_headroom",
    ),
    "workload": (
        "steps", "duration", "checkpoint_every", "restart_takes", "gpus_used_per_node",
        "trace_rate",
        "global_batch", "micro_batch", "sequence", "bucket", "shard_group",
        "step_time", "forward_time", "backward_time", "optimizer_time",
        "nic_efficiency", "all_to_all_efficiency",
    ),
}
"""The numeric keys that describe the user's own cluster and job, or only follow from others."""
# fmt: on

RATES = "Failure rates of `twin goodput`"
TABLE: dict[str, tuple[Constant, ...]] = {
    "Links, switches and NVLink": _FABRIC,
    "Queues": _QUEUES,
    "Every transport": _EVERY_TRANSPORT,
    "MRC and UET": _MULTIPATH,
    "MRC": _MRC,
    "UET": _UET,
    "RoCEv2 and InfiniBand": _ROCE_AND_INFINIBAND,
    "RoCEv2": _ROCE,
    "Clustermapper": _CLUSTERMAPPER,
    "The job": _WORKLOAD,
    RATES: _RATES,
}
"""The rows by their headings in the docs."""
CONSTANTS = tuple(row for title, rows in TABLE.items() if title != RATES for row in rows)
"""The rows that are keys of a scenario."""
