"""The page that draws measured against simulated, and opens without a network."""

from typing import Any

from twin.study.calibrate.answer import ERROR_HEADER, KEY_HEADER, Calibrated
from twin.study.calibrate.results import Curve, size_text
from twin.telemetry.report.page import render_page

_MOST_DRAWN, _MOST_TICKS = 5000, 7


def _chart(curve: Curve) -> dict[str, Any]:
    points = sorted(curve.points)[:: -(-len(curve.points) // _MOST_DRAWN)]
    is_by_size = curve.x_name == "size"
    ticks = [point.x for point in points[:: -(-len(points) // _MOST_TICKS)]] * is_by_size
    return {
        "title": curve.title[0].upper()
        + curve.title[1:]
        + " (not fitted)" * (not curve.is_healthy),
        "xTitle": curve.x_name.capitalize(),
        "ticks": ticks,
        "tickTexts": [size_text(round(each)) for each in ticks],
        "points": [point._asdict() | {"error": point.error} for point in points],
    }


def render(found: Calibrated) -> str:
    return render_page(
        "calibration.html",
        "twin.study.calibrate",
        found=found,
        tables=[
            ("Error on what was held out", ERROR_HEADER, found.error_rows(), 2),
            ("Fitted keys", KEY_HEADER, found.key_rows(), len(KEY_HEADER)),
        ],
        charts=[_chart(curve) for curve in found.curves],
    )
