"""What the report, faults.csv and links.csv need to know of a run, in bounded memory."""

from twin.telemetry.insight.insight import FILES, Insight

__all__ = ["FILES", "Insight"]
