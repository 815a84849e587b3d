"""Adds UET to a range of NICs."""

from twin.jit import NEVER
from twin.scenario.fabric.section import Fabric
from twin.scenario.frames import GAP_BYTES
from twin.scenario.transport.uet import UetSettings
from twin.transport.build import Implementation
from twin.transport.multipath.build import add_multipath, ev_bytes_per_qp, multipath_bindings
from twin.transport.nic.state import Transport


def _add_uet(transport: Transport, settings: UetSettings, fabric: Fabric) -> None:
    add_multipath(transport, settings, fabric, nominal_header_bytes=settings.header_bytes)
    multipath = transport.multipath
    multipath.fixed_header_bytes = settings.header_bytes - GAP_BYTES
    multipath.fixed_control_bytes = settings.ack_bytes - GAP_BYTES
    multipath.tail_probe_after_ps = multipath.port_status_delay_ps = NEVER
    multipath.resend_margin_ps = NEVER


IMPLEMENTATION = Implementation(_add_uet, multipath_bindings, bytes_per_qp=ev_bytes_per_qp)
