"""Adds what MRC and UET share to a range of NICs."""

from twin.jit import I16, I32, I64, NEVER, Bindings, dtype_of, table
from twin.jit.random import Shuffle
from twin.policy import Context
from twin.scenario.fabric.section import Fabric
from twin.scenario.policies import EV_TABLE, Plugin
from twin.scenario.transport.multipath import MultipathSettings
from twin.scenario.transport.section import TransportSettings
from twin.transport import hooks
from twin.transport.cc.build import add_congestion_control
from twin.transport.ev import ev_table, evs, path_choice
from twin.transport.ev.compiled import CompiledPolicy, built_in
from twin.transport.ev.plugin import load_plugin
from twin.transport.multipath import events, wire
from twin.transport.multipath.state import Multipath, PathPolicy
from twin.transport.nic.build import size_windows
from twin.transport.nic.device import TICK_PS
from twin.transport.nic.records import EvRow
from twin.transport.nic.state import Transport

_NEVER_GIVE_UP = 25


def path_settings(settings: TransportSettings, planes: int) -> dict[str, int]:
    """The fields of `Multipath` that decide which paths a QP may take."""
    return {
        "active_evs": settings.paths_per_qp // planes,
        "backup_evs": settings.spare_paths_per_qp // planes,
        "follows_routes": settings.follows_routes,
    }


def _multipath(settings: MultipathSettings, fabric: Fabric, own: dict[str, int]) -> Multipath:
    retries = settings.linear_retries + settings.exponential_retries
    write_ps_per_byte = 8e12 / settings.receive_rate_bps if settings.receive_rate_bps else 0.0
    bdp_bytes = fabric.planes * fabric.plane_bdp_bytes(settings.mtu_bytes)
    return Multipath(
        trimming=fabric.trimming,
        ev_mark_words=-(-settings.evs // 64),
        mpr=settings.mpr,
        max_write_imm=settings.max_write_imm,
        sack_threshold_bytes=settings.sack_threshold_bytes,
        crowded_qps=bdp_bytes // max(1, settings.sack_threshold_bytes),
        base_rtt_ps=fabric.base_rtt_ps(settings.mtu_bytes),
        timeout_ps=TICK_PS << settings.timeout,
        linear_retries=settings.linear_retries,
        retry_limit=NEVER if settings.exponential_retries == _NEVER_GIVE_UP else retries,
        loss_margin_ps=settings.loss_margin_ps,
        write_ps_per_byte=write_ps_per_byte,
        receive_buffer_ps=int(settings.receive_buffer_bytes * write_ps_per_byte),
        **path_settings(settings, fabric.planes),
        **own,
    )


def _policy_of(choice: str | Plugin) -> CompiledPolicy:
    return load_plugin(choice) if isinstance(choice, Plugin) else built_in(choice)


def ev_bytes_per_qp(settings: MultipathSettings, planes: int) -> int:
    tables_bytes = planes * dtype_of(I32).itemsize
    if settings.path_choice == EV_TABLE:
        return tables_bytes
    layout = _policy_of(settings.path_choice).layout
    return tables_bytes + planes * layout.state.itemsize + settings.evs * layout.ev.itemsize


def _add_policy(transport: Transport, choice: str | Plugin) -> None:
    rows = len(transport.qps) * transport.settings.planes
    transport.cursors = table(Shuffle, rows)
    if choice == EV_TABLE:
        return
    compiled = _policy_of(choice)
    state_words, ev_bytes = -(-compiled.layout.state.itemsize // 8), compiled.layout.ev.itemsize
    row_words = state_words + -(-ev_bytes * transport.multipath.active_evs // 8)
    transport.policy = PathPolicy(
        next_ev=compiled.pointer("next_ev"),
        on_feedback=compiled.pointer("on_feedback"),
        context=Context(_cursors=transport.cursors),
        states=table(I64, rows * row_words),
        row_words=row_words,
        state_bytes=8 * state_words,
        ev_bytes=ev_bytes,
    )


def multipath_bindings(settings: MultipathSettings) -> Bindings:
    return {hooks: events} | ({path_choice: ev_table} if settings.path_choice == EV_TABLE else {})


def add_multipath(
    transport: Transport, settings: MultipathSettings, fabric: Fabric, **own: int
) -> None:
    """`own` has the fields of `Multipath` that the kind sets for itself."""
    multipath = transport.multipath = _multipath(settings, fabric, own)
    add_congestion_control(transport, settings, fabric)
    _add_policy(transport, settings.path_choice)
    qps, pools = len(transport.qps), transport.pools
    transport.probes_answered_ps = table(I64, len(transport.links.ports))
    transport.reverse_paths = table(I16, qps * fabric.planes * multipath.reverse_evs)
    transport.ev_marks = table(I64, qps * multipath.ev_mark_words)
    transport.ev_counts = table(I64, evs.DENIED + 1)
    transport.ev_tables = table(I32, qps * fabric.planes)
    pools.evs_per_table = multipath.active_evs + multipath.backup_evs
    pools.ev_tables.free = table(I32, 1)  # It is lent for good, as ALL_GOOD.
    transport.evs = table(EvRow, pools.evs_per_table)
    transport.evs["backup"] = range(pools.evs_per_table)
    pools.ev_table_margin = fabric.planes * (1 + int(transport.nics["qps"].max()))
    pools.packet_margin += fabric.planes * pools.evs_per_table  # a probe for each
    size_windows(transport, settings.mpr * wire.MPR_UNIT, settings.mpr * wire.MPR_UNIT)
