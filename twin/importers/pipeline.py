"""An import, from the files that are named to the scenario that is written."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from pathlib import Path

from twin.errors import ScenarioError
from twin.importers.evidence import BEFORE, NEVER, Evidence, FileStats, Outage
from twin.importers.inference.changes import ASSUMED_US
from twin.importers.inference.faults import Inference, PlacedName, lengthen_instants
from twin.importers.inference.readings import join_readings
from twin.importers.inference.repeats import beyond_standing
from twin.importers.inference.samples import join_samples
from twin.importers.placement.lasting import lasting_names
from twin.importers.placement.maps import NameMap
from twin.importers.placement.positions import Layout
from twin.importers.readers.formats import read_files
from twin.importers.window import Window, choose_window, shown
from twin.importers.writing import BaseScenario, fault_line, fill
from twin.io.atomic import replacing
from twin.io.device_names import natural
from twin.io.files import InputFile
from twin.io.numbers import Numbers
from twin.io.times import MINUTE_US, SECOND_US, YEARS, TimeReader, find_zone, read_duration
from twin.scenario.loader import load
from twin.scenario.scenario import Scenario
from twin.scenario.targets.built_in import is_reserved
from twin.scenario.targets.resolver import Resolver
from twin.scenario.wiring.formats.kinds import IBNETDISCOVER
from twin.topology.selections import Part
from twin.units import US

_FAULTS_TRIED = 200


@dataclass(frozen=True)
class ImportRequest:
    files: Sequence[Path]
    into: str
    out: Path
    maps: Sequence[Path] = ()
    strict: bool = False
    from_time: str | None = None
    to_time: str | None = None
    zone: str | None = None
    year: int | None = None
    day_first: bool | None = None
    booted: str | None = None
    server_faults: bool = False
    overwrite: bool = False
    interval: str | None = None


@dataclass(frozen=True)
class Imported:
    file_stats: list[FileStats]
    found: list[Outage]
    """The outages within --from and --to."""
    faults: list[tuple[str, Outage]]
    """The outages that were written, each with its name."""
    placed: list[PlacedName]
    window: Window
    zone: tzinfo
    notes: list[str]
    sample: Scenario
    """The new scenario with only the first of its new faults, as a long one is slow to load."""


def import_files(request: ImportRequest) -> Imported:
    """Writes the new scenario, or raises ScenarioError and writes nothing."""
    _check_destination(request)
    clock = _time_reader(request)
    evidence = _empty_evidence(request, clock)
    base = BaseScenario(request.into, clock)
    topology = base.scenario.fabric.topology
    name_map = NameMap()
    for path in request.maps:
        name_map.read(path)
    name_map.adopt(base.scenario.names, topology)
    files = [InputFile(path) for path in dict.fromkeys(request.files)]
    booted_us = clock.read_option("--booted", request.booted)
    file_stats = read_files(files, evidence, clock, request.year, booted_us)
    join_samples(evidence)
    join_readings(evidence)
    if evidence.first_us == NEVER and not evidence.has_snapshots:
        raise ScenarioError("\n".join(map(_nothing_usable, file_stats)))

    transport = base.scenario.transport
    packet_bytes = transport.mtu_bytes + transport.overhead_bytes
    wiring = base.scenario.fabric.wiring
    layout = Layout(topology, is_infiniband=wiring is not None and wiring.format == IBNETDISCOVER)
    inference = Inference(evidence, layout, name_map, request.strict, packet_bytes)
    found = list(filter(Window(evidence.from_us, evidence.to_us).holds, inference.outages))
    wanted = [each for each in found if each.network or request.server_faults]
    _check_clock_change(wanted, clock)
    window = choose_window(evidence, found, list(base.clock_times_us.values()))
    outages, placed = inference.place(list(filter(window.holds, wanted)))
    new = list(beyond_standing(outages, lambda port: placed[port].targets, base.scenario))
    if len(new) < len(outages):
        evidence.note(f"--into already has {len(outages) - len(new):,} of the slow links.")
    outages = lengthen_instants(new, evidence)
    outages.sort(key=lambda each: (each.start_us, natural(each.port), each.kind))
    keys = _keys(list(placed.values()), base.scenario)
    faults = _new_only([(keys[placed[each.port]], each) for each in outages], base, evidence)
    _note_assumptions(evidence, clock, window, wanted, base)

    zone = clock.zone or UTC
    lasting = lasting_names(inference.cabled | name_map.lasting, base.scenario, keys.values())
    resolver = Resolver({**base.scenario.names, **lasting}, topology)
    names = {
        keys[each]: tuple(map(resolver.unshadowed, each.targets))
        for each in sorted(keys, key=lambda each: natural(each.name))
        if keys[each] not in base.scenario.names
        and not (each.is_own_target and keys[each] == each.name)
    }
    names |= lasting
    template = base.template(window, zone, request.out.parent)
    lines = [
        fault_line(outage, name, placed[outage.port].is_guess, window, zone)
        for name, outage in faults
    ]
    tried = {name: names[name] for name, _ in faults[:_FAULTS_TRIED] if name in names}
    trial = fill(template, tried | lasting, lines[:_FAULTS_TRIED])
    sample = _write(request, trial, fill(template, names, lines))
    listed = sorted(keys, key=lambda each: natural(each.name))
    return Imported(file_stats, found, faults, listed, window, zone, evidence.notes, sample)


def _check_destination(request: ImportRequest) -> None:
    out = request.out
    try:
        if out.is_dir():
            raise ScenarioError(f"-o: {out} is a folder; name a file, such as {out / 'night.yaml'}")
        inputs = (path for path in (*request.files, *request.maps) if path.exists())
        if out.exists() and (not out.is_file() or any(map(out.samefile, inputs))):
            raise ScenarioError(f"-o: {out} is an input, or no ordinary file; choose another name")
    except OSError as error:
        raise ScenarioError(f"{error.filename}: cannot be used: {error.strerror}") from None
    if os.path.lexists(out) and not request.overwrite:
        raise ScenarioError(f"-o: {out} exists; choose another name, or add --overwrite")


def _time_reader(request: ImportRequest) -> TimeReader:
    zone = None if request.zone is None else find_zone(request.zone)
    if request.zone is not None and zone is None:
        raise ScenarioError(
            f"--tz: {request.zone!r} is not a time zone like UTC, Europe/Berlin or +08:00"
        )
    if request.year is not None and request.year not in YEARS:
        raise ScenarioError(f"--year: {request.year} is not a year like 2026")
    return TimeReader(zone, request.day_first)


def _empty_evidence(request: ImportRequest, clock: TimeReader) -> Evidence:
    from_us = clock.read_option("--from", request.from_time)
    to_us = clock.read_option("--to", request.to_time)
    evidence = Evidence(BEFORE if from_us is None else from_us, NEVER if to_us is None else to_us)
    if evidence.from_us >= evidence.to_us:
        raise ScenarioError("--from must be before --to")
    if request.interval is not None:
        try:
            evidence.interval_us = read_duration(request.interval, Numbers())
        except ValueError:
            evidence.interval_us = 0
        if not evidence.interval_us:
            raise ScenarioError(f"--interval: {request.interval!r} is not a time like 10min or 7d")
    return evidence


def _nothing_usable(stats: FileStats) -> str:
    reasons = [f"{stats.first_skipped[each] or ''}: {each}" for each in list(stats.skipped)[:3]]
    why = "".join(f"\n{stats.path}:{reason.lstrip(':')}" for reason in reasons)
    return f"{stats.path}: has nothing to import ({stats.format}){why}"


def _check_clock_change(outages: list[Outage], clock: TimeReader) -> None:
    for outage in outages if clock.unclear_minutes else ():
        for time_us in (outage.start_us, outage.end_us):
            if time_us // MINUTE_US in clock.unclear_minutes:
                raise ScenarioError(
                    f"{outage.port.device} has a change at about {shown(time_us)}, written in a "
                    "local hour that the change of the clocks repeats or skips, so it may be an "
                    "hour off. Give --tz a fixed offset, such as +01:00, and import the parts "
                    "before and after the change one into the other."
                )


def _keys(placed: Sequence[PlacedName], base: Scenario) -> dict[PlacedName, str]:
    lists = [*(each.targets for each in placed), *(fault.target for fault in base.faults)]
    in_use = {target for each in (*lists, *base.names.values()) for target in each}
    in_use -= base.names.keys()
    resolver = Resolver(base.names, base.fabric.topology)
    return {each: _key(each, resolver, in_use) for each in placed}


def _means(name: str, placed: PlacedName, base: Resolver) -> bool:
    """Whether a name of the scenario stands for just those targets, however it spells them."""
    parts = (part for each in placed.targets for part in Resolver({}, base.topology).parts(each))
    return list(map(_extent, base.parts(name))) == list(map(_extent, parts))


def _extent(part: Part) -> object:
    """What a part selects, such that a host is equal to a node of the same GPUs."""
    selection = part.selection
    if selection.computes:
        return selection.gpus, selection.kind == "gpu"
    return selection.kind, selection.numbers.tolist(), part.upper_end_first


def _key(placed: PlacedName, base: Resolver, in_use: set[str]) -> str:
    """The user's name, unless it means something else to the twin or in their scenario."""
    name, names, copies = placed.name, base.names, 1
    if (is_reserved(name) or name in in_use) and not placed.is_own_target:
        name += " (host)"
    key = name
    while key in names and not _means(key, placed, base):
        copies += 1
        key = f"{name} ({copies})"
    return key


def _new_only(
    faults: list[tuple[str, Outage]], base: BaseScenario, evidence: Evidence
) -> list[tuple[str, Outage]]:
    own = {
        (fault.kind, fault.target, time_us, fault.for_ps, fault.value, fault.affected_direction)
        for index, fault in enumerate(base.scenario.faults)
        if (time_us := BEFORE if fault.at_ps is None else base.clock_times_us.get(index))
    }

    def is_new(name: str, outage: Outage) -> bool:
        for_ps = None if outage.end_us == NEVER else (outage.end_us - outage.start_us) * US
        effect = outage.amount or 0, outage.direction
        return (outage.kind, (name,), outage.start_us, for_ps, *effect) not in own

    new = [fault for fault in faults if is_new(*fault)]
    if len(new) < len(faults):
        evidence.note(f"--into already has {len(faults) - len(new):,} of the faults.")
    return new


def _note_assumptions(
    evidence: Evidence, clock: TimeReader, window: Window, wanted: list[Outage], base: BaseScenario
) -> None:
    if assumed := sum(each.is_assumed and each.kind == "down" for each in wanted):
        evidence.note(
            "The log lacks lines, such as the up between two downs of a port. Outages of unknown "
            f"length ({assumed:,}) are assumed to last {ASSUMED_US // SECOND_US} s at most. For "
            "their true lengths, add a log with the ups, or the ports' metrics."
        )
    has_xid = any(each.kind == "down" and each.network and "Xid" in each.remark for each in wanted)
    if has_xid and base.scenario.workload.restart_takes_ps is None:
        evidence.note(
            "A GPU or a host that stays down ends the job. To run on past it, give the workload "
            "`checkpoint_every` and `restart_takes`."
        )
    if clock.assumed_utc:
        evidence.note("Times without a zone are taken as UTC. Change that with --tz.")
    if window.is_cut:
        left_out = sum(not window.holds(each) for each in wanted)
        evidence.note(
            f"A scenario lasts 26 days at most, and the input runs from {shown(evidence.first_us)} "
            f"to {shown(evidence.last_us)}. Faults outside the 26 days from "
            f"{shown(window.start_us)} are left out: {left_out:,} of {len(wanted):,}. "
            "Choose another window with --from and --to."
        )


def _write(request: ImportRequest, trial: str, text: str) -> Scenario:
    """Writes the text, once the trial has loaded in its place, beside the files that it names."""
    out = request.out
    draft = out.with_name(f".{out.name[:100]}.{os.getpid()}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out, draft=draft):
            draft.write_text(trial, encoding="utf-8")
            sample = load(draft)
            draft.write_text(text, encoding="utf-8")
            _check_destination(request)
    except OSError as error:
        raise ScenarioError(f"-o: {out} cannot be written: {error.strerror}") from None
    except ScenarioError as refusal:
        raise ScenarioError(str(refusal).replace(str(draft), f"{out} (not written)")) from None
    return sample
