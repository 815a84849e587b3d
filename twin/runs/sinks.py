"""All that is kept of a run's updates, in memory and in its folder."""

from twin.engine.results import PortStats, Update
from twin.runs.options import Options
from twin.scenario import Scenario
from twin.telemetry.folder.samples import SampleRecorder
from twin.telemetry.folder.writer import SAMPLES, RunFolder
from twin.telemetry.pcap.writer import PcapWriter
from twin.telemetry.report.data import ReportData
from twin.telemetry.stats import RunStats
from twin.telemetry.wording import counted

STEPS_KEPT_FOREVER = 1_000_000


class Sinks:
    """The collectors of a run's updates, which a checkpoint holds whole."""

    def __init__(self, scenario: Scenario, options: Options, folder: RunFolder) -> None:
        self.folder = folder
        self.stats = RunStats(STEPS_KEPT_FOREVER if options.forever else None)
        self.recorder = SampleRecorder(scenario)
        self.report_data = ReportData(scenario)
        self.pcap = None
        if options.capture.targets:
            self.pcap = PcapWriter(folder, scenario.fabric.topology, options.capture.limit_bytes)

    def keep_stats_in(self, stats: RunStats) -> None:
        """Overwrites these stats and goes on in them, for those who hold them, as metrics do."""
        vars(stats).update(vars(self.stats))
        self.stats = stats

    def add(self, update: Update, port_stats: PortStats | None) -> None:
        if self.pcap and update.captured:
            self.pcap.add(update.captured)
        if lines := "".join(self.recorder.lines(update, port_stats)):
            self.folder.append(SAMPLES, lines.encode())
        self.folder.add(update)
        self.stats.add(update)
        self.report_data.add(update)

    def warnings(self) -> list[str]:
        warnings = self.pcap.warnings() if self.pcap else []
        steps = self.stats.steps
        if (kept := len(steps.durations_ps)) < steps.count - steps.skipped:
            warnings.append(
                f"only the first {counted(kept, 'step')} were kept in memory, so the report draws "
                "those, and p50 and p99 may be 0.2% high; steps.csv has every step"
            )
        return warnings
