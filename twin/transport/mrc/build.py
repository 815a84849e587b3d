"""Adds MRC to a range of NICs."""

from twin.scenario.fabric.section import Fabric
from twin.scenario.transport.mrc import MrcSettings
from twin.transport.build import Implementation
from twin.transport.multipath import wire
from twin.transport.multipath.build import add_multipath, ev_bytes_per_qp, multipath_bindings
from twin.transport.nic.state import Transport


def _add_mrc(transport: Transport, settings: MrcSettings, fabric: Fabric) -> None:
    add_multipath(
        transport,
        settings,
        fabric,
        nominal_header_bytes=wire.NOMINAL_HEADER_BYTES,
        has_transport_acks=True,
        port_status_delay_ps=settings.port_status_delay_ps,
        tail_probe_after_ps=settings.tail_probe_after_ps,
        reverse_evs=settings.reverse_evs // fabric.planes,
        ev_min_active=settings.ev_min_active,
        dynamic_mpr_pool=settings.dynamic_mpr_pool or 0,
        count_trims=settings.count_trims,
        resend_margin_ps=settings.resend_margin_ps,
        remap_ps=settings.remap_time_ps,
        remap_batches=settings.remap_batches,
        retires_evs=settings.retires_evs,
        skip_for_ps=settings.skip_for_ps,
        skip_for_max_ps=settings.skip_for_max_ps,
        probe_period_ps=settings.probe_period_ps,
        probe_period_max_ps=settings.probe_period_max_ps,
        probe_successes=settings.probe_successes,
        retire_after_failed_probes=settings.retire_after_failed_probes or 0,
    )
    transport.nscc.min_cwnd_bytes *= settings.min_window


IMPLEMENTATION = Implementation(_add_mrc, multipath_bindings, bytes_per_qp=ev_bytes_per_qp)
