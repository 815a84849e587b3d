"""Which actors a resumed run gets, and what becomes of another version's results."""

import shutil
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

from twin.engine.layout import Layout
from twin.engine.packet.partition import shares_of
from twin.engine.simulation import Snapshot
from twin.errors import OptionError, writing
from twin.runs.checkpoints import Plan
from twin.scenario import Scenario, save
from twin.telemetry.folder.writer import CONTROL, OWN_FILES, PICKLED_PLAN, PLAN, SCENARIO


def layout_to_resume(plan: Plan, snapshot: Snapshot | None, asked: Layout) -> Layout:
    """The run's own layout, unless flags ask for the same shards to be hosted elsewhere."""
    own, topology = plan.layout, plan.scenario.fabric.topology
    if asked == Layout():
        # A driver runs what its Ray cluster sends it, so no one else's file may choose the cluster.
        if own.ray_address is not None and not plan.is_own:
            raise OptionError(
                f"the run was on the Ray cluster at {own.ray_address!r}, and its folder is a copy "
                "or another user's; say where to go on, with --ray or the actor counts"
            )
        return own
    roles = snapshot.roles if snapshot else None
    if roles is None and not plan.other_writer and (own.local or own.has_counts):
        roles = [share.role for share in shares_of(topology, own)]
    if roles is None:  # It starts over, and was to choose its own actors or is another version's.
        return asked
    if not asked.local and not asked.has_counts:
        same = Layout.with_roles(roles)
        return replace(same, ray_address=asked.ray_address, ray_wait_s=asked.ray_wait_s)
    if [share.role for share in shares_of(topology, asked)] != roles:
        raise OptionError(
            f"the run was started with {_flags(own, roles)}, and its shards cannot be cut anew; "
            "leave out the flags that choose actors"
        )
    return asked


def _flags(layout: Layout, roles: list[str]) -> str:
    if layout.local and not layout.has_counts:
        return "--local"
    return " ".join(f"--{role}-actors {actors}" for role, actors in Counter(roles).items())


def set_aside(folder: Path, scenario: Scenario) -> Path:
    """Move the results into a new run folder within this one, and return that."""
    names = (folder / f"before-resume{f'-{n}' * (n > 1)}" for n in count(1))
    aside = next(path for path in names if not (path.exists() or path.is_symlink()))
    with writing(aside):
        save(scenario, aside)  # for the files that it names
        for name in OWN_FILES:
            if name != CONTROL and (folder / name).exists():
                # Without those three, a kill at this point would leave nothing to resume.
                keep = shutil.copyfile if name in (SCENARIO, PLAN, PICKLED_PLAN) else shutil.move
                keep(folder / name, aside / name)
    return aside
