"""What is simulated as the file has it, but is likely a mistake in the file or in the rack."""

import re
from collections import Counter, defaultdict

from twin.scenario.wiring.notes import Notes
from twin.topology.cabled import Devices


def note_oddities(hosts: Devices, switches: Devices, notes: Notes) -> None:
    leaves = {own[0].near.device: tuple(c.far.device for c in own) for own in hosts.values()}
    usual: dict[frozenset[str], tuple[str, ...]] = {}
    for order, _ in Counter(leaves.values()).most_common():
        usual.setdefault(frozenset(order), order)
    if crossed := [name for name, own in leaves.items() if usual[frozenset(own)] != own]:
        notes.add("Odd", "host|hosts with crossed rails", *crossed)
    spellings = defaultdict(list)
    for name, cables in switches.items():
        spellings[re.sub(r"(?<![0-9])0+(?=[0-9])", "", name)].append(cables[0].near.device)
    if twice := [name for own in spellings.values() if len(own) > 1 for name in own]:
        notes.add("Odd", "switches whose names differ only in zeros", *twice)
