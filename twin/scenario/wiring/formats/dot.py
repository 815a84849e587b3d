"""The Graphviz file of Cumulus Linux's Prescriptive Topology Manager, `topology.dot`.

pydot takes over a millisecond for an edge, which is ten minutes for a large cluster. So this reads
the statements itself: nodes, edges between ports, and the subgraphs that hold them.
"""

import re

from twin.io.files import InputFile
from twin.scenario.wiring.listing import DeviceRole, Listing

_ID = r'(?:"(?:[^"\\]|\\.)*+"|(?:[\w.]|-(?![->])|/(?![/*]))++)'
_COMMENT = r"//[^\n]*|/\*.*?\*/|\#[^\n]*"
_GAP = rf"(?:\s++|{_COMMENT})*+"
_END = rf"({_ID})(?:\s*:\s*({_ID}))?(?:\s*:\s*{_ID})?"
_ATTRIBUTES = rf'(?:{_GAP}\[(?:"(?:[^"\\]|\\.)*+"|[^\]"])*+\])*'
_HEADER = re.compile(rf"(?ims)(?:^|\*/)[ \t]*(?:strict\s+)?(?:di)?graph\b\s*{_ID}?{_GAP}\{{")
_STATEMENT = re.compile(
    rf"(?is){_GAP}(?:(?P<brace>[{{}}])|[;,]|subgraph\b\s*{_ID}?|{_ID}\s*=\s*(?:{_ID}|<[^\n]*>)"
    rf"|(?P<joined>-[->]{_GAP})?{_END}(?P<attributes>{_ATTRIBUTES}))"
)
_REST = re.compile(rf"(?s){_GAP}")
_FUNCTION = re.compile(r'(?i)\bfunction\s*=\s*"?([\w-]+)')
_ROLES: dict[str, DeviceRole] = {
    **dict.fromkeys(("host", "server", "oob-server"), "end"),
    **dict.fromkeys(("leaf", "tor", "spine", "superspine", "exit", "oob-switch"), "switch"),
}


def read_dot(file: InputFile) -> Listing | None:
    if not _HEADER.search(file.head):
        return None
    text, listing = "".join(file.lines()), Listing(file)
    header = _HEADER.search(text)
    position, depth = header.end() if header else 0, 1
    line, last = 1 + text.count("\n", 0, position), None
    while depth:
        if not (statement := _STATEMENT.match(text, position)):
            raise _refusal(file, text, position)
        brace, is_joined, device, port, attributes = statement.groups()
        line += text.count("\n", position, statement.end())
        position, before, last = statement.end(), last, None
        if brace:
            depth += 1 if brace == "{" else -1
        elif device:
            last = (_bare(device), _bare(port)) if port else _bare(device).partition(":")[::2]
            if is_joined and before and before[1] and last[1]:
                listing.rows.append((line, *before, *last, 0))
            elif is_joined:
                example = '"leaf01":"swp51" -- "spine01":"swp1"'
                raise file.refusal(
                    f"an edge needs a device and a port at each end: {example}", line
                )
            elif (function := _FUNCTION.search(attributes)) and function[1].lower() in _ROLES:
                listing.roles[last[0].lower()] = _ROLES[function[1].lower()]
    if _HEADER.search(text, position):
        raise file.refusal("has a second graph; keep one in a file", line)
    return listing


def _bare(name: str) -> str:
    return name[1:-1].replace('\\"', '"').strip() if name[0] == '"' else name


def _refusal(file: InputFile, text: str, position: int) -> Exception:
    gap = _REST.match(text, position)
    start = gap.end() if gap else position
    rest = text[start : start + 40].partition("\n")[0]
    problem = f"{rest!r} is no node and no edge" if rest else "ends before its graph's last `}`"
    return file.refusal(problem, 1 + text.count("\n", 0, start))
