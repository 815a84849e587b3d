"""An exporter's /metrics page, saved as it is."""

import re

from twin.importers.evidence import FileStats
from twin.importers.readers.metrics.gray import read_gray
from twin.importers.readers.metrics.prometheus import LABEL, TimeSeries
from twin.importers.readers.snapshots.recorder import Recorder

SAMPLE = re.compile(r'([a-zA-Z_][\w:]*)\{(\w+=".*)\} ([0-9][0-9.eE+-]*)(?: ([0-9]{13}))?$')


def read_page(out: Recorder) -> None:
    hosts = out.block.hosts or [out.host_in_path() or out.file.path.stem]
    series = [
        TimeSeries(
            {"instance": host, **dict(LABEL.findall(sample[2])), "__name__": sample[1]},
            [int(sample[4]) * 1000 if sample[4] else out.block.time_us],
            [float(sample[3])],
        )
        for sample in filter(None, map(SAMPLE.match, out.block.lines))
        for host in hosts
    ]
    stats = FileStats(out.file.path)
    others = read_gray(out.file, series, out.evidence, stats)
    out.count_series(len(series) - len(others) - stats.skipped.total(), len(series))
