"""The `clustermapper` section: agents that probe every link by looping back to themselves."""

from typing import Annotated

from pydantic import ConfigDict

from twin.scenario.model import SettingsModel, read_model
from twin.scenario.notation import boolean, integer, time
from twin.scenario.problems import Problems
from twin.units import MS, TIME, US


class Clustermapper(SettingsModel):
    """Agents on the NICs that probe every link. `clustermapper: true` takes these defaults. It
    needs a multiplane and MRC over SRv6."""

    model_config = ConfigDict(json_schema_extra={"type": ["object", "boolean"]})

    period_ps: Annotated[int, time(US)] = MS
    """How often every link is probed: 2 base RTTs at least."""
    misses: Annotated[int, integer(1, 1000)] = 3
    """Lost probes after which a link is reported."""
    memory: Annotated[int, integer(1, 10**9)] = 1000
    """Answered probes in a row after which a link's lost ones are forgotten."""
    deny: Annotated[bool, boolean()] = True
    """Whether a reported link also goes on the denylist. Denials stop short of half of a NIC's
    ports."""


def read_clustermapper(
    value: object, least_period_ps: int, problems: Problems
) -> Clustermapper | None:
    if value is None or value is False:
        return None
    key = ("clustermapper",)
    settings = read_model(Clustermapper, {} if value is True else value, key, problems)
    if settings and settings.period_ps < least_period_ps:
        least = TIME.write(least_period_ps)
        problems.add((*key, "period"), f"must be at least {least}, so that probes can come back")
    return settings
