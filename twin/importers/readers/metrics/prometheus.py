"""The answer of Prometheus's query_range, whatever it measures."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from twin.io.files import InputFile, clean
from twin.io.times import SECOND_US

LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')
_LAST_S = 5 * 10**9


@dataclass(frozen=True)
class TimeSeries:
    labels: dict[str, str]
    times_us: Sequence[int]
    values: Sequence[float]
    """A missing sample is NaN."""


@dataclass(frozen=True)
class QueryResult:
    series: list[TimeSeries]
    warnings: list[str]


def read_query_result(file: InputFile) -> QueryResult:
    """Takes the API's envelope, or only its `data` or its `result`."""
    content = file.json(lambda entries: _compact(entries, file))
    warnings = []
    if isinstance(content, dict):
        if content.get("status") == "error":
            raise file.refusal(f"holds no data, but Prometheus's error: {content.get('error')}")
        if isinstance(content.get("warnings"), list):
            warnings = [str(each) for each in content["warnings"]]
        content = content.get("data", content)
    if isinstance(content, dict):
        if content.get("resultType") in ("vector", "scalar", "string"):
            raise file.refusal("answers an instant query, which has no history; use query_range")
        content = content.get("result")
    if not isinstance(content, list) or not all(isinstance(each, TimeSeries) for each in content):
        raise file.refusal("is JSON, but not an answer of Prometheus's query_range")
    if not content:
        raise file.refusal("has no series; check the query and its time range")
    return QueryResult(content, warnings)


def _compact(entries: dict[str, Any], file: InputFile) -> Any:
    if not isinstance(entries.get("metric"), dict) or "values" not in entries:
        return entries
    labels = {name: clean(str(value)).strip() for name, value in entries["metric"].items()}
    try:
        samples = sorted((float(time_s), float(value)) for time_s, value in entries["values"])
        if not all(0 <= time_s < _LAST_S for time_s, _ in samples):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise file.refusal(f'the values of {labels} are not all [Unix seconds, "number"]') from None
    times_us = array("q", (round(time_s * SECOND_US) for time_s, _ in samples))
    return TimeSeries(labels, times_us, array("d", (value for _, value in samples)))
