"""Adds RoCEv2 or InfiniBand to a range of NICs."""

from twin.jit import table
from twin.scenario.fabric.section import Fabric
from twin.scenario.frames import GAP_BYTES
from twin.scenario.transport.roce import RcSettings, RoceSettings
from twin.transport import hooks
from twin.transport.build import Implementation
from twin.transport.nic.build import size_windows
from twin.transport.nic.state import Transport
from twin.transport.roce import events
from twin.transport.roce.state import ADDRESS_BYTES, Dcqcn, PortQueue, Roce, RoceQp


def _dcqcn(settings: RcSettings, link_bps: int) -> Dcqcn:
    if not isinstance(settings, RoceSettings):
        return Dcqcn(link_ps_per_byte=8e12 / link_bps)
    return Dcqcn(
        enabled=settings.congestion_control == "dcqcn",
        link_ps_per_byte=8e12 / link_bps,
        cnp_gap_ps=settings.cnp_gap_ps,
        g=settings.dcqcn_g,
        first_alpha=settings.dcqcn_first_alpha,
        alpha_period_ps=settings.dcqcn_alpha_period_ps,
        cut_period_ps=settings.dcqcn_cut_period_ps,
        rise_period_ps=settings.dcqcn_rise_period_ps,
        byte_counter_bytes=settings.dcqcn_byte_counter_bytes,
        fast_rises=settings.dcqcn_fast_rises,
        additive=settings.dcqcn_additive_bps / link_bps,
        hyper=settings.dcqcn_hyper_bps / link_bps,
        least_rate=settings.dcqcn_min_rate_bps / link_bps,
    )


def _add_roce(transport: Transport, settings: RcSettings, fabric: Fabric) -> None:
    least_wait_ps, most_wait_ps = settings.first_waits_ps
    transport.roce = Roce(
        is_selective=settings.is_selective,
        places_out_of_order=settings.places_out_of_order,
        reorder_wait_ps=settings.reorder_wait_ps * settings.expects_disorder,
        header_bytes=settings.overhead_bytes
        - GAP_BYTES
        - ADDRESS_BYTES * settings.places_out_of_order,
        window=settings.window,
        ack_every=settings.ack_every,
        is_bonded=settings.is_bonded,
        adapts_timeout=settings.adapts_timeout,
        least_wait_ps=least_wait_ps,
        first_waits=(most_wait_ps // least_wait_ps).bit_length(),
        timeout_ps=settings.ack_timeout_ps,
        retry_limit=settings.ib_retry_count,
        dcqcn=_dcqcn(settings, fabric.link_rate_bps),
        connections=table(RoceQp, len(transport.qps)),
        port_queues=table(PortQueue, len(transport.links.ports)),
    )
    size_windows(transport, settings.window, (settings.window + 1) * settings.places_out_of_order)


def _counters(transport: Transport) -> dict[str, int]:
    return transport.roce.counts.values() if transport.roce.dcqcn.enabled else {}


IMPLEMENTATION = Implementation(_add_roce, lambda settings: {hooks: events}, _counters)
