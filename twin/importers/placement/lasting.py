"""The names of an import's maps that stay in the new scenario, so that any device can be named."""

from collections.abc import Iterable
from contextlib import suppress

from twin.scenario.scenario import Scenario
from twin.scenario.targets.built_in import refused_names
from twin.scenario.targets.patterns import HOST_SUFFIX, Pattern, is_pattern, split_name
from twin.scenario.targets.resolver import Names, Resolver


def lasting_names(mapped: Names, base: Scenario, new: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """None of them changes what a target of `base` means, or repeats one of the `new` names."""
    topology, taken = base.fabric.topology, {*base.names, *new}
    resolver = Resolver(base.names, topology)
    lists = (*(fault.target for fault in base.faults), *base.names.values())
    texts = {item for each in lists for text in each for item in resolver.listed(text)} - taken
    in_use = {split_name(end) for text in texts for end in (text, text.partition("/")[0])}
    refused = refused_names([name for name in mapped if split_name(name) not in in_use])
    kept, plain = {}, Resolver({}, topology)
    for name, targets in mapped.items():
        if [name.lower()] == [target.lower() for target in targets]:
            continue
        if is_pattern(name):
            is_clear = not any(map(Pattern(name, targets).digits_in, in_use))
        else:
            is_clear = name not in refused and split_name(name) not in in_use
        key = name if is_clear else name + HOST_SUFFIX
        with suppress(ValueError):  # A map may also cover what this fabric does not have.
            if not is_pattern(name):
                for target in targets:
                    plain.parts(target)
            if name not in taken and key not in taken:
                kept[key] = targets
    resolver = Resolver({**base.names, **dict.fromkeys(taken, ("",)), **kept}, topology)
    return {
        key: targets if is_pattern(key) else tuple(map(resolver.unshadowed, targets))
        for key, targets in kept.items()
    }
