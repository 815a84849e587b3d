"""Lays a program out in tables for a range of ranks."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from twin.engine.packet.ranks import state
from twin.engine.packet.ranks.ops import OpTables
from twin.engine.packet.ranks.state import Ending, Fifo, Job, Rank, Ranks, RoleTask, Task
from twin.engine.packet.ranks.transfer_tables import lay_out_transfers
from twin.jit import F64, I32, NEVER, NONE, Table, table, table_of
from twin.scenario.engine_config import EngineConfig
from workloads import Program, Role
from workloads.channels import MOST_CHANNELS
from workloads.program import Numbers


def _roles(program: Program) -> list[Role]:
    """Return the roles with tasks. If job 0 has none, add an empty one on the first free rank."""
    roles = [role for role in program.roles if len(role.nodes)]
    if all(role.job for role in roles):
        taken = program.ranks()
        roles.append(Role(np.setdiff1d(np.arange(len(taken) + 1), taken)[:1], [], []))
    return roles


def participants(program: Program, job: int | None = None) -> Numbers:
    """Return the ranks whose steps are waited for, in one job or in all."""
    return Program(program.nodes, _roles(program)).ranks(job)


def most_posts(ranks: Ranks) -> int:
    """Return the most Writes that one event can make a rank post."""
    ops, pattern = ranks.ops, ranks.ops["pattern"]
    pieces = np.where(np.isin(pattern, (state.RING, state.TREE)), ops["slices"] + 2, ops["pieces"])
    pieces[pattern == state.TRANSFERS] = 0
    writes, own = ops["slot_bytes"] // ranks.max_write_bytes + 1, ranks.tasks["op"]
    pieces = np.where(
        ops["channels"], ops["links"] * ops["slots"] * (ranks.qps_per_peer + 1), pieces
    )
    posts = (pieces[own] + ranks.tasks["transfers"] * ranks.qps_per_peer) * writes[own]
    return int(posts.max(initial=0))


def _starts(counts: Numbers) -> Numbers:
    return np.cumsum(counts) - counts


def _numbers_within(counts: Numbers) -> Numbers:
    """Concatenate `range(count)` for each of the counts."""
    return np.arange(counts.sum()) - _starts(counts).repeat(counts)


def _role_tasks(roles: Sequence[Role], counts: Numbers) -> tuple[Table[RoleTask], Table[I32]]:
    """Build the roles' tasks and successor lists. An empty role gets one task, whose op is NONE."""
    role_tasks, numbers = table(RoleTask, int(counts.sum())), _numbers_within(counts)
    firsts = _starts(counts).repeat(counts)
    role_tasks["op"] = list(chain.from_iterable(r.nodes if len(r.nodes) else [NONE] for r in roles))
    role_tasks["by_op"] = numbers[np.lexsort((role_tasks["op"], firsts))]
    after = [each for role in roles for each in (role.after if len(role.nodes) else [[]])]
    role_tasks["blockers"] = [len(each) for each in after]
    blockers = np.fromiter(chain.from_iterable(after), np.int64) + firsts.repeat(
        role_tasks["blockers"]
    )
    role_tasks["successors"] = np.bincount(blockers, minlength=len(role_tasks))
    role_tasks["first_successor"] = _starts(role_tasks["successors"])
    successors = numbers.repeat(role_tasks["blockers"])[np.argsort(blockers, kind="stable")]
    return role_tasks, table_of(I32, successors)


def _assign_roles(ranks: Ranks, roles: Sequence[Role], nics: range) -> None:
    rows = ranks.ranks = table(Rank, len(nics))
    rows["wake_ps"], rows["agenda"] = NEVER, NONE
    rows["nvlink_ps"] = NEVER
    own = [(r, r.members[(nics.start <= r.members) & (r.members < nics.stop)]) for r in roles]
    own = [(role, members - nics.start) for role, members in own if len(members)]
    counts = np.array([max(1, len(role.nodes)) for role, _ in own], np.int64)
    ranks.role_tasks, ranks.successors = _role_tasks([role for role, _ in own], counts)
    for (role, members), count, first in zip(own, counts, _starts(counts), strict=True):
        rows["job"][members], rows["tasks"][members] = role.job, count
        rows["first_role_task"][members] = first
    rows["first_task"] = _starts(rows["tasks"])


def _links(ranks: Ranks, tasks: Table[Task]) -> Numbers:
    """Return each task's links. In the trees of several nodes, most ranks need few."""
    ops = ranks.ops[:][["links", "channels", "trees", "first_tree_node"]][tasks["op"]]
    links: Numbers = ops["links"].astype(np.int64) * (tasks["position"] != NONE)
    own = np.flatnonzero((ops["trees"] == 2) & (links > 0))
    first = ops["first_tree_node"][own] + 2 * tasks["position"][own]
    children = np.maximum(ranks.trees["children"][first], ranks.trees["children"][first + 1])
    links[own] = (1 + children) * ops["channels"][own]
    return links


def _lay_out_tasks(ranks: Ranks, tables: OpTables, nics: range) -> None:
    counts = ranks.ranks["tasks"]
    tasks = ranks.tasks = table(Task, int(counts.sum()))
    tasks["rank"], tasks["number"] = np.arange(len(nics)).repeat(counts), _numbers_within(counts)
    ops = ranks.role_tasks["op"][ranks.ranks["first_role_task"].repeat(counts) + tasks["number"]]
    tasks["op"], tasks["early_head"], tasks["due_head"] = ops.clip(min=0), NONE, NONE
    tasks["position"][ops == NONE] = NONE
    patterns = np.where(ops == NONE, state.COMPUTE, ranks.ops["pattern"][ops])
    grouped = ~np.isin(patterns, (state.COMPUTE, state.TRANSFERS))
    tasks["position"][grouped] = tables.positions(ops[grouped], tasks["rank"][grouped] + nics.start)
    counters = np.isin(patterns, (state.TREE, state.DIRECT)) * ranks.ops["slices"][ops]
    tasks["links"] = _links(ranks, tasks)
    fifos = 2 * tasks["links"].astype(np.int64)
    counters[fifos > 0] = 0
    tasks["first_fifo"], ranks.fifos = _starts(fifos), table(Fifo, int(fifos.sum()))
    tasks["first_counter"], ranks.counters = _starts(counters), table(I32, int(counters.sum()))


def _jobs(config: EngineConfig) -> Table[Job]:
    jobs = table(Job, len(config.steps))
    jobs["last_step"] = [NEVER if steps is None else steps - 1 for steps in config.steps]
    jobs["failed_ps"] = NEVER
    return jobs


def build_ranks(program: Program, config: EngineConfig, nics: range) -> Ranks:
    """Build the state of a range of ranks, which stay idle until their job is launched."""
    tables = OpTables(program.nodes, config.transport.qps_per_peer)
    ranks = Ranks(
        seed=config.seed,
        qps_per_peer=config.transport.qps_per_peer,
        max_write_bytes=config.transport.max_write_bytes,
        ops=tables.ops,
        members=tables.members.whole(),
        shares=tables.shares.whole(),
        most_channels=MOST_CHANNELS,
        trees=tables.trees.whole(),
        offsets=tables.offsets.whole(),
        jobs=_jobs(config),
        dealt=table(F64, int(tables.ops["group_size"].max()) + 1),
        log=table(Ending, 1024),
    )
    roles = _roles(program)
    if max(role.job for role in roles) >= len(ranks.jobs):
        raise ValueError("the program has more jobs than the scenario")
    _assign_roles(ranks, roles, nics)
    ranks.ranks["speed"] = program.speeds(config.fabric.gpus)[nics.start : nics.stop]
    _lay_out_tasks(ranks, tables, nics)
    lay_out_transfers(ranks, program.nodes, nics)
    return ranks
