"""A sweep as a notebook shows it."""

from twin.study.batch.folder import StudyResult
from twin.study.batch.intervals import CONFIDENCE
from twin.study.brief.blocks import Table
from twin.study.brief.layout import Brief, Section, subject_of, trust_of
from twin.study.sweep.results import PointResult


def brief_of(swept: StudyResult[PointResult]) -> Brief:
    findings, scenarios = swept.findings, [each.point.scenario for each in swept.rows]
    runs = sum(len(each.samples) + len(each.crashed) for each in swept.rows)
    survived = sum(each.survived for each in swept.rows)
    return Brief(
        findings.title,
        subject_of(scenarios[0]),
        "good" if sum(each.met for each in swept.rows) == runs else "open",
        (findings.lead, f"The job survived {survived:,} of {runs:,} runs."),
        [],
        [Section("Results", [Table(findings.table.header, findings.table.rows, most_rows=60)])],
        trust_of(scenarios, f"± is the {CONFIDENCE:.0%} confidence interval over the seeds."),
        [
            *findings.problems,
            *findings.cautions,
            *(note for note in findings.notes if note != str(swept.calibration)),
        ],
    )
