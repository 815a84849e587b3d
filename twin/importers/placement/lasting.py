"""The names of an import's maps that stay in the new scenario, so that any device can be named."""

from collections.abc import Iterable
from contextlib import suppress

from twin.importers.placement.maps import NameMap
from twin.scenario.scenario import Scenario
from twin.scenario.targets.built_in import is_reserved
from twin.scenario.targets.patterns import HOST_SUFFIX, Pattern, is_pattern, split_name
from twin.scenario.targets.resolver import Resolver


def lasting_names(
    name_map: NameMap, base: Scenario, new: Iterable[str]
) -> dict[str, tuple[str, ...]]:
    """None of them changes what a target of `base` means, or repeats one of the `new` names."""
    topology, taken = base.fabric.topology, {*base.names, *new}
    resolver = Resolver(base.names, topology)
    lists = (*(fault.target for fault in base.faults), *base.names.values())
    texts = {item for each in lists for text in each for item in resolver.listed(text)} - taken
    in_use = {split_name(end) for text in texts for end in (text, text.partition("/")[0])}
    kept = {}
    for name, targets in name_map.lasting.items():
        if is_pattern(name):
            is_clear = not any(map(Pattern(name, targets).digits_in, in_use))
        else:
            is_clear = not is_reserved(name) and split_name(name) not in in_use
        key = name if is_clear else name + HOST_SUFFIX
        with suppress(ValueError):  # A map may also cover what this fabric does not have.
            if not is_pattern(name):
                for target in targets:
                    Resolver({}, topology).parts(target)
            if name not in taken and key not in taken:
                kept[key] = targets
    resolver = Resolver({**base.names, **dict.fromkeys(taken, ("",)), **kept}, topology)
    return {
        key: targets if is_pattern(key) else tuple(map(resolver.unshadowed, targets))
        for key, targets in kept.items()
    }
