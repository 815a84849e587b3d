"""Gathers what the report shows from a run's updates, and from its fabric at the end."""

from collections.abc import Sequence

from twin.engine.results import Event, FineCounts, PortStats, Update
from twin.scenario import Scenario
from twin.telemetry.report.fault_costs import FaultCosts
from twin.telemetry.report.steps import ThinnedSteps
from twin.telemetry.report.tables import LinkEnd, faults_csv, links_csv, worst_links

FAULTS = "faults.csv"
LINKS = "links.csv"
FILES = (FAULTS, LINKS)

FINDINGS_KEPT = 1000


class ReportData:
    """What the report shows. It is checkpointed, and is the same however updates are cut."""

    def __init__(self, scenario: Scenario) -> None:
        self.topology = scenario.fabric.topology
        self.own_names = scenario.own_names
        self.is_hybrid = scenario.fidelity == "hybrid"
        self.now_ps = 0
        self.steps = ThinnedSteps()
        self.occurrences = FaultCosts()
        self.findings: list[Event] = []
        """The first of Clustermapper's events."""
        self.finding_count = 0
        self.outages: list[Event] = []
        """The job's first failures, each followed by its restart if it had one."""
        self.port_stats: PortStats | None = None
        self.fine_counts: list[FineCounts] = []

    def add(self, update: Update) -> None:
        self.now_ps = update.now_ps
        self.steps.extend(update.steps, update.weights)
        self.occurrences.add(update)
        for event in update.events:
            if event.kills_job or event.event == "restart":
                self.outages += [event][: FINDINGS_KEPT - len(self.outages)]
            elif event.event in ("mapper_found", "mapper_cleared"):
                self.finding_count += 1
                if len(self.findings) < FINDINGS_KEPT:
                    self.findings.append(event)

    def close(self, port_stats: PortStats, fine_counts: Sequence[FineCounts]) -> None:
        """Takes the final port counters and fine counts. A run that is cut short has none."""
        self.port_stats, self.fine_counts = port_stats, list(fine_counts)

    def links(self) -> list[LinkEnd]:
        return worst_links(self.topology, self.own_names, self.port_stats, self.is_hybrid)

    def files(self) -> dict[str, str]:
        """The text of each of FILES. Until `close`, links.csv is only its header."""
        return {FAULTS: faults_csv(self.occurrences.kept()), LINKS: links_csv(self.links())}
