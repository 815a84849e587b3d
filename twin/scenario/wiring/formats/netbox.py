"""The answer of NetBox's REST API at /api/dcim/cables/. Its CSV exports are cabling tables."""

from typing import Any

from twin.io.cabling import is_installed
from twin.io.files import InputFile
from twin.io.patch_panels import CableRow, through_panels
from twin.scenario.wiring.formats.documents import at, each, text_at
from twin.scenario.wiring.listing import NOT_INSTALLED, Listing


def read_netbox(file: InputFile, documents: list[Any]) -> Listing | None:
    pages = [page for document in documents for page in each(document)]
    cables = [cable for page in pages for cable in each(page.get("results", page))]
    if not cables or not all("a_terminations" in cable for cable in cables):
        return None
    if isinstance(count := pages[0].get("count"), int) and count > len(cables):
        raise file.refusal(f"has {len(cables):,} of {count:,} cables; add the other pages to it")
    rows, kinds, listing = [], [], Listing(file)
    statuses = [text_at(cable, "status", "value") for cable in cables]
    for cable, is_there in zip(cables, is_installed(statuses), strict=True):
        near, far = (list(each(at(cable, f"{side}_terminations"))) for side in "ab")
        if near and not is_there:
            listing.notes.left_out(NOT_INSTALLED, ":".join(_end(near[0])))
        if is_there and near and far and len(near) != len(far):
            name = text_at(cable, "id")
            raise file.refusal(f"cable {name} is a breakout; give each of its lanes an interface")
        for a, b in zip(near, far, strict=False) if is_there else ():
            rows.append(CableRow(0, *_end(a), *_end(b), ""))
            kinds.append((text_at(a, "object_type"), text_at(b, "object_type")))
    listing.rows += ((*row[:5], 0) for row in through_panels(file, rows, kinds))
    return listing


def _end(termination: Any) -> tuple[str, str]:
    return text_at(termination, "object", "device", "name"), text_at(termination, "object", "name")
