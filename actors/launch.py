"""Opening a group: in this process, on an embedded Ray, or on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from actors import embedded
from actors.cluster import Patience, joined_ray, refuse_both
from actors.connection import ray_is_running
from actors.errors import attempt
from actors.group import Group, S, Spec, Warm, load_kernels
from actors.local import LocalGroup

if TYPE_CHECKING:
    from actors.placement import Slot


@contextmanager
def open_group(
    specs: Sequence[Spec[S]],
    lookahead_ps: int,
    *,
    local: bool,
    ray_address: str | None = None,
    warm: Warm | None = None,
    slots: Sequence["Slot"] | None = None,
) -> Iterator[Group[S]]:
    """Host a shard for each spec, and stop everything that was started for them on the way out.

    A packet sent at one time must not matter to another shard until `lookahead_ps` later. `warm`
    compiles the shards' kernels into the machine's cache: it runs alone once on each machine, then
    in every actor. A Ray that the caller has started is used, and left running. On a cluster,
    `slots` are the actors' places if the caller has reserved them.
    """
    if not specs or lookahead_ps <= 0:
        raise ValueError("a group needs at least one shard and a positive lookahead")
    refuse_both(local, ray_address)
    if local:
        yield LocalGroup(specs, lookahead_ps, warm)
        return
    with ExitStack() as stack:
        is_embedded = ray_address is None and (embedded.is_running() or not ray_is_running())
        if is_embedded:
            stack.enter_context(
                embedded.running(len(specs), lambda: attempt("the driver", load_kernels, warm))
            )
        elif ray_address is not None:
            stack.enter_context(joined_ray(ray_address))

        from actors.placement import cluster_slots, embedded_slots
        from actors.remote import RayGroup

        count = len(specs)
        if is_embedded:
            slots = embedded_slots(count)
        elif slots is None:
            slots = stack.enter_context(cluster_slots(lambda _: [0] * count, 1, Patience())).slots
        group = stack.enter_context(closing(RayGroup(specs, slots)))
        group.start(lookahead_ps, warm, cached=is_embedded)
        yield group
