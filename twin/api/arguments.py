"""What the studies' functions share: their scenario, their lists and where they run."""

import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from twin import scenario as scenarios
from twin.errors import OptionError
from twin.scenario import Scenario
from twin.scenario.loader import Source, as_scenario
from twin.scenario.policies import Files, given, giving

if TYPE_CHECKING:
    from twin.study.batch.runner import Hosting

Folder = str | os.PathLike[str]
Settings = Mapping[str, object]
Progress = Callable[[str], None]


class Written(NamedTuple):
    """A scenario before its defaults were derived, which a study that changes keys needs."""

    source: Source
    settings: Settings
    plugins: tuple[Folder, ...] = ()


_WRITTEN: dict[int, Written] = {}
"""By the identity of each living scenario that `load` returned. Equal ones may differ in this."""


def load(source: Source, set: Settings | None = None, *, plugin: Files = ()) -> Scenario:
    """Reads a scenario, or raises ScenarioError with everything that is wrong with it.

    `source` is a path, the name of a shipped scenario, or a mapping like a file's. `set` replaces
    values, by dotted keys such as "faults.0.at", before any default is derived; its strings are
    read as YAML. `plugin` is a file, or several, that `transport.path_choice` may name.
    """
    scenario = scenarios.load(source, set, plugin=(files := _files(plugin)))
    _WRITTEN[id(scenario)] = Written(deepcopy(source), deepcopy(dict(set or {})), files)
    weakref.finalize(scenario, _WRITTEN.pop, id(scenario))
    return scenario


def _files(plugin: Files) -> tuple[Folder, ...]:
    return (plugin,) if isinstance(plugin, str | os.PathLike) else tuple(plugin)


def written(scenario: Scenario | Source, set: Settings | None) -> Written:
    if not isinstance(scenario, Scenario):
        return Written(scenario, set or {})
    old = _WRITTEN.get(id(scenario))
    if old is None or scenarios.load(old.source, old.settings, plugin=old.plugins) != scenario:
        raise OptionError(
            f"the scenario {scenario.name} or its files changed after twin.load, so its defaults "
            "cannot be derived again for other keys; load it again, with any changes in `set`"
        )
    kept = {key: value for key, value in old.settings.items() if key not in (set or {})}
    return old._replace(settings={**kept, **(set or {})})


@contextmanager
def plugged(plugin: Files, *sources: Written) -> Iterator[None]:
    with giving([*_files(plugin), *(file for each in sources for file in each.plugins)]):
        yield


def loaded(scenario: Scenario | Source, set: Settings | None, plugin: Files) -> Scenario:
    if isinstance(scenario, Scenario) and not set:
        return as_scenario(scenario, None, plugin)
    source = written(scenario, set)
    with plugged(plugin, source):
        found = scenarios.load(source.source, source.settings)
    given().warn_of_unused()
    return found


def items(given: str | Iterable[str]) -> list[str]:
    """A list's items, or those between the commas of a text. A hostlist keeps its own commas."""
    if isinstance(given, str):
        return [item.strip() for item in re.split(r",(?![0-9,-]*\])", given)]
    return list(given)


def hosted(
    out: Folder | None,
    local: bool,
    ray: str | None,
    ray_wait: str | None,
    progress: Progress | None,
) -> AbstractContextManager["Hosting"]:
    from twin.study.batch import console  # `load` must not wait for the engine.

    return console.hosted(
        None if out is None else Path(out), local, ray, ray_wait, shown_to(progress)
    )


def shown_to(progress: Progress | None) -> Progress:
    return progress or (lambda line: None)
