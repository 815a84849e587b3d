"""A cabling table, one cable to a row: the user's own, NetBox's export, or SONiC's links."""

import re
from functools import cache

from twin.io.cabling import ENDS, cable_rows, cabling_columns, find_cabling
from twin.io.files import InputFile
from twin.io.numbers import COUNTS, Numbers
from twin.io.tables import find_table
from twin.scenario.notation import rate
from twin.scenario.wiring.listing import NOT_INSTALLED, Listing

_RATE = rate()


def read_table(file: InputFile) -> Listing | None:
    if (table := find_cabling(file)) is None:
        if partial := find_table(
            file, lambda cells: len(cabling_columns(cells).keys() & ENDS) == 3
        ):
            (lacking,) = set(ENDS) - cabling_columns(partial.header).keys()
            raise file.refusal(f"has no column {lacking}; a cable needs {', '.join(ENDS)}")
        return None
    absent: list[str] = []
    columns, rows = cabling_columns(table.header), list(cable_rows(file, table, absent))
    title = table.header[columns["rate"]] if "rate" in columns else ""
    is_sonics = re.sub(r"\W|_", "", table.header[columns["device"]].lower()) == "startdevice"
    unit = _unit(title) or "Mb/s" * is_sonics
    # No port is as slow as 400.000 Mb/s.
    numbers = (COUNTS if unit == "Mb/s" else table.numbers).settled_by({row.rate for row in rows})
    listing, rate_bps = Listing(file), cache(lambda text: _rate_bps(text, unit, numbers))
    listing.notes.left_out(NOT_INSTALLED, *absent)
    for row in rows:
        try:
            listing.rows.append((*row[:5], rate_bps(row.rate)))
        except ValueError as refusal:
            raise file.refusal(f"{refusal} (column {title})", row.line) from None
    return listing


def _unit(title: str) -> str:
    match = re.search(r"(?i)([gm])(?:b|bit)(?:ps|[/_ ]s)", title)
    return f"{match[1].upper()}b/s" if match and "B/s" not in title else ""


def _rate_bps(text: str, usual_unit: str, numbers: Numbers) -> int:
    if text.lower() in ("", "-", "n/a", "auto"):
        return 0
    amount, unit = numbers.read_amount(text)
    unit = re.sub(r"(?i)^g(b?e)?$", "Gb/s", unit) or usual_unit
    rate_bps: int = _RATE.read(f"{amount:f}{unit}", None)
    return rate_bps
