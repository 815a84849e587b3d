"""Times of a run as a brief writes them: by the reader's clock, if the scenario has a start."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from twin.telemetry.wording import format_seconds

_HOUR_S, _DAY_S = 3600, 86_400
_ROUND_S = (
    *(digit * 10.0**power for power in range(-9, 1) for digit in (1, 2, 5)),
    *(unit_s * count for unit_s in (1, 60) for count in (10, 15, 30, 60, 120, 300)),
    *(_HOUR_S * count for count in (3, 6, 12, 24, 48, 120, 240)),
)
_MOST_TICKS = 5


@dataclass(frozen=True)
class Clock:
    start: datetime | None
    end_s: float
    zone: tzinfo | None = None
    """By default that of `start`. A start without a zone cannot be moved to one."""

    def moment(self, time_s: float) -> datetime:
        assert self.start
        if self.start.tzinfo is None:
            return self.start + timedelta(seconds=time_s)
        moment = self.start.astimezone(UTC) + timedelta(seconds=time_s)
        return moment.astimezone(self.zone or self.start.tzinfo)

    def at(self, time_s: float) -> str:
        """Without the date, if the run is so short that no time of day comes twice."""
        is_clear = self.start is not None and self.end_s < _DAY_S - _HOUR_S
        return self._dated(time_s).partition(" ")[2] if is_clear else self._dated(time_s)

    def _dated(self, time_s: float) -> str:
        """To the second, and finer in a run's first seconds, where packet runs' steps are."""
        if self.start is None:
            return format_seconds(time_s, 4)
        text = f"{self.moment(time_s):%Y-%m-%d %H:%M:%S.%f}"
        return text.rstrip("0").rstrip(".") if time_s < 10 else text[:-7]

    def span(self, from_s: float, to_s: float) -> str:
        if self.start is None:
            return f"{self.at(from_s)} to {self.at(to_s)} into the run"
        first, last = self._dated(from_s), self._dated(to_s)
        return f"{first} to {last.removeprefix(first[:11])} {self.zone_name}".strip()

    @property
    def zone_name(self) -> str:
        """Empty without one. A named zone is given by its name, which holds in any season."""
        if self.start is None or self.start.tzinfo is None:
            return ""
        return str(getattr(self.zone, "key", None) or self.moment(0).tzname())

    def ticks(self, end_s: float) -> list[tuple[float, str]]:
        """A few round times of the run, with their labels."""
        every_s = min((s for s in _ROUND_S if end_s / s <= _MOST_TICKS), default=max(_ROUND_S))
        if self.start is None or every_s < 1:
            times_s = [n * every_s for n in range(int(end_s / every_s) + 1)]
            return [(each, "+" * bool(self.start) + format_seconds(each)) for each in times_s]
        first = self.moment(0)
        past_s = (first - first.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds()
        counts = range(math.ceil(past_s / every_s), int((past_s + end_s) / every_s) + 1)
        form = "%H:%M:%S" if every_s < 60 else "%H:%M" if end_s <= _DAY_S else "%d %b %H:%M"
        times_s = [count * every_s - past_s for count in counts]
        return [(each, self.moment(each).strftime(form)) for each in times_s]
