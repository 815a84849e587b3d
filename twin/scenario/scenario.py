"""The scenario as a whole."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field

from twin.scenario.calibration import Calibration
from twin.scenario.clock import START
from twin.scenario.clustermapper import Clustermapper
from twin.scenario.engine_config import EngineConfig
from twin.scenario.fabric.kinds import FABRICS
from twin.scenario.fabric.section import Fabric
from twin.scenario.fault_kinds import FAULT_KINDS, TARGETS, Fault
from twin.scenario.faults import FaultScript, Rerouting
from twin.scenario.model import DERIVED, SettingsModel
from twin.scenario.notation import boolean, integer, relative_increase, text, time
from twin.scenario.targets.own_names import OwnNames, own_names
from twin.scenario.transport.kinds import TRANSPORTS
from twin.scenario.transport.section import TransportSettings
from twin.scenario.workload.section import MAIN_JOB_KEYS, Workload

FORMAT = 1
_WITHOUT_MAIN_KEYS = Field(
    json_schema_extra={"properties": {key: {"type": "null"} for key in MAIN_JOB_KEYS}}
)


class Expect(SettingsModel):
    """Upper bounds on the results. A run that misses one exits with code 1."""

    step_p99_ps: Annotated[int | None, time(1)] = None
    """The 99th percentile of step time."""
    step_max_ps: Annotated[int | None, time(1)] = None
    """The longest step."""
    qp_failures: Annotated[int | None, integer(0, 2**63 - 1)] = None
    """QPs that run out of retries."""
    slowdown: Annotated[float | None, relative_increase()] = None
    """How much longer the mean step is than without faults. 5%, 1.05x, 1.05 and 0.05 are the
    same."""


class TopLevelKeys(SettingsModel):
    """The top-level keys that are not sections."""

    format: Annotated[int, integer(FORMAT, FORMAT)] = FORMAT
    """The version of the file format."""
    name: Annotated[str, text()] = Field(default_factory=lambda: "scenario")
    """The name of the run. By default the file's."""
    seed: Annotated[int, integer(0, 2**63 - 1)] = 1
    """The source of every random choice."""
    fidelity: Literal["packet", "hybrid"] = "packet"
    """Simulates every packet, or a flow model with packet close-ups. `payload` and `clustermapper`
    need packet."""
    start: Annotated[datetime | None, START] = None
    """The ISO date and time at which the run starts, with or without a zone. It lets faults have
    clock times."""
    around_faults_ps: Annotated[int | None, time(1)] = None
    """Simulates only this long before and after each fault and repair, and samples the rest."""
    payload: Annotated[bool, boolean()] = False
    """Whether packets carry real bytes. Reductions add them modulo 256, and results are checked
    against NumPy's."""


class Scenario(TopLevelKeys):
    """A cluster, a job to run on it, and what goes wrong meanwhile."""

    names: dict[str, Annotated[tuple[str, ...], TARGETS]] = Field(default_factory=dict)
    """Your own names for targets, or for lists of them. A name may be a hostlist, or a pattern such
    as `leaf{n}`."""
    fabric: Annotated[Fabric, FABRICS]
    """The network."""
    transport: Annotated[TransportSettings, TRANSPORTS] = DERIVED
    """The protocol on every NIC."""
    clustermapper: Clustermapper | None = None
    """Probing of every link. By default off."""
    workload: Workload
    """The job."""
    other_jobs: dict[str, Annotated[Workload, _WITHOUT_MAIN_KEYS]] = Field(default_factory=dict)
    """Workloads that share the fabric, by name. Each repeats its step for as long as `workload`
    runs, so it takes no key from `steps` to `spare`."""
    faults: tuple[Annotated[Fault, FAULT_KINDS], ...] = ()
    """What goes wrong."""
    expect: Expect = Expect()
    """Limits on the results."""
    calibration: Calibration | None = None
    """What `twin calibrate` found. It writes this section."""

    @property
    def jobs(self) -> list[Workload]:
        """The workload, and then the other jobs."""
        return [self.workload, *self.other_jobs.values()]

    @property
    def engine_config(self) -> EngineConfig:
        steps = tuple(job.steps for job in self.jobs)
        network = self.fabric, self.transport, self.clustermapper
        return EngineConfig(*network, self.seed, self.payload, steps)

    @property
    def fault_script(self) -> FaultScript:
        fabric, transport, rerouting = self.fabric, self.transport, None
        if not transport.is_source_routed:
            rerouting = Rerouting(*transport.rerouting_ps(fabric), transport.converge_after_ps)
        return FaultScript(
            self.faults, fabric.topology, self.names, self.start, self.seed, rerouting
        )

    @property
    def own_names(self) -> OwnNames:
        """Gives the user's names for results."""
        return own_names(self.names, self.fabric.topology)

    @property
    def wired_names(self) -> OwnNames:
        """The names of the fabric's file alone, which say what a name of the user's stands for."""
        wiring = self.fabric.wiring
        return own_names(wiring.names if wiring else {}, self.fabric.topology)

    @property
    def base_rtt_ps(self) -> int:
        """The unloaded round trip of the longest path."""
        return self.fabric.base_rtt_ps(self.transport.mtu_bytes)

    @property
    def plane_bdp_bytes(self) -> int:
        """The bandwidth-delay product of one link: the bytes that it carries in a base RTT."""
        return self.fabric.plane_bdp_bytes(self.transport.mtu_bytes)

    def without_faults(self) -> Self:
        """The healthy run that `slowdown` is measured against. It has no expectations."""
        return self.model_copy(update={"faults": (), "expect": Expect()})
