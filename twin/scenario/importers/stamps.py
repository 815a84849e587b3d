"""The time stamps of syslog, many of which have no year."""

import re
from datetime import UTC, datetime, timedelta

from twin.scenario.importers.times import SECOND_US, Clock, UnclearTime, find_zone

_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_YEAR = r"(?:19|20)[0-9]{2}"
STAMP = re.compile(
    r"(?=[0-9JFMASOND])"  # Only to make a search faster.
    rf"(?:(?P<iso>{_YEAR}[-/][0-9]{{2}}[-/][0-9]{{2}})[T ]"
    rf"|(?:(?P<year>{_YEAR}) +)?(?P<month>{'|'.join(_MONTHS)}) +(?P<day>[0-9]{{1,2}}),? +"
    rf"(?:(?P<late_year>{_YEAR}) +)?"
    r"|(?P<numbers>[0-9]{1,2}[/.][0-9]{1,2}[/.][0-9]{4}),? )"
    r"(?P<minute>[0-9]{1,2}:[0-9]{2}):(?P<second>[0-5][0-9]|60)(?:[.,](?P<fraction>[0-9]{1,9}))?"
    r"(?P<zone>Z| ?[+-][0-9]{2}(?::?[0-9]{2})?\b| (?:UTC|GMT|[AP]M)\b| [A-Z]{3,4}(?= ?:))?"
    rf"(?: (?P<last_year>{_YEAR})\b(?![:.-]))?"
)
_MINUTE = ("iso", "year", "late_year", "last_year", "month", "day", "numbers", "minute", "zone")
_MOST_REMEMBERED = 10_000
_MONTHS_AT_NEW_YEAR = 9
"""A jump of so many months is taken for a short step across the end of a year."""


class Stamps:
    """Reads the stamps of one file after another, and carries the year along."""

    def __init__(self, clock: Clock, year: int | None, near: datetime | None) -> None:
        """`year` is that of the first stamp that has none. Otherwise it is taken from `near`."""
        self._clock, self._near = clock, near
        self._year, self._year_is_given = year, year is not None
        self._month: int | None = None
        self._minutes_us: dict[tuple[object, ...], int] = {}
        self.day_first = clock.day_first
        self.guessed_year: int | None = None

    @property
    def lacked_year(self) -> bool:
        return self._month is not None

    def read(self, stamp: re.Match[str]) -> int:
        key = (self._year, self._month, stamp.group(*_MINUTE))
        minute_us = self._minutes_us.get(key)
        if minute_us is None:
            minute_us = self._minute_us(stamp)
            if len(self._minutes_us) > _MOST_REMEMBERED:
                self._minutes_us.clear()
            self._minutes_us[(self._year, self._month, key[2])] = minute_us
        second, fraction = stamp.group("second", "fraction")
        return minute_us + int(second) * SECOND_US + int(((fraction or "") + "000000")[:6])

    def _minute_us(self, stamp: re.Match[str]) -> int:
        zone = (stamp["zone"] or "").strip()
        hour, minute = map(int, stamp["minute"].split(":"))
        if zone in ("AM", "PM"):
            hour, zone = hour % 12 + 12 * (zone == "PM"), ""
        if stamp["numbers"]:
            return self._clock.read(f"{stamp['numbers']} {hour}:{minute:02} {zone}", self.day_first)
        day = day_of(stamp)
        if day is None:
            month = _MONTHS.index(stamp["month"]) + 1
            day = self._complete(month, int(stamp["day"]))
        elif not self._year_is_given and self._month is None:
            self._near = day
        time = day.replace(hour=hour, minute=minute, tzinfo=find_zone(zone) if zone else None)
        return self._clock.microseconds(time)

    def _complete(self, month: int, day: int) -> datetime:
        datetime(2000, month, day)  # No year has such a day, if this one does not.
        if self._year is None:
            self._year = self._first_year(month, day)
        elif self._month and abs(month - self._month) >= _MONTHS_AT_NEW_YEAR:
            self._year += 1 if month < self._month else -1
        self._month = month
        try:
            return datetime(self._year, month, day)
        except ValueError:
            raise UnclearTime(f"{self._year} has no Feb 29; give the year with --year") from None

    def _first_year(self, month: int, day: int) -> int:
        if self._near:
            return self._near.year + round((self._near.month - month) / 12)
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        self.guessed_year = tomorrow.year - ((month, day) > (tomorrow.month, tomorrow.day))
        return self.guessed_year


def day_of(stamp: re.Match[str]) -> datetime | None:
    """The date, if the stamp has it in full and beyond doubt."""
    if stamp["iso"]:
        return datetime.fromisoformat(stamp["iso"].replace("/", "-"))
    year = stamp["year"] or stamp["late_year"] or stamp["last_year"]
    if not year or not stamp["month"]:
        return None
    return datetime(int(year), _MONTHS.index(stamp["month"]) + 1, int(stamp["day"]))
