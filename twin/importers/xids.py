"""Which of NVIDIA's Xid errors take a GPU out, by the immediate actions of its Xid catalogue."""

import re

from twin.importers.evidence import GpuChange

_UNTIL_RESET = {
    **{46: "GPU stopped", 48: "double-bit ECC error", 62: "micro-controller halt"},
    **{64: "memory remapping failed", 74: "NVLink error", 79: "fell off the bus"},
    **{95: "uncontained memory error", 109: "context switch timeout", 110: "security fault"},
    **{119: "GSP timeout", 120: "GSP error", 136: "NVLink training failed"},
    **{140: "unrecovered ECC error", 143: "initialization failed", 151: "key rotation error"},
    **{155: "NVLink error", 156: "resource retired", 158: "fatal timeout"},
}
_CONTAINED, _RECOVERY_ACTION = 94, 154
_NVLINK5 = range(144, 151)
"""Each of these is fatal or not, as its line says."""
_OF_APPLICATIONS = {11, 13, 25, 31, 32, 37, 43, 45, 69, 80}
_LAST_KNOWN = 166


def judge_xid(code: int, text: str = "") -> tuple[GpuChange | None, str]:
    """What the error does to its GPU, and its description. `text` is the rest of its line."""
    if code in _UNTIL_RESET:
        return GpuChange.FAILED, f"Xid {code}, {_UNTIL_RESET[code]}"
    if code == _CONTAINED:
        return GpuChange.INTERRUPTED, f"Xid {code}, contained memory error"
    if code in _NVLINK5 and re.search(r"(?<![\w-])Fatal\b", text):
        return GpuChange.FAILED, f"Xid {code}, fatal NVLink error"
    if code == _RECOVERY_ACTION and (action := re.search(r" to 0x\w+ \(([\w ]{1,40})\)", text)):
        if action[1] == "None":
            return GpuChange.RECOVERED, ""
        if not action[1].startswith("Drain"):
            return GpuChange.FAILED, f"Xid {code}, {action[1]}"
    if code in _OF_APPLICATIONS:
        return None, f"Xid {code}, an application's error"
    is_said = re.search("(?i)non-?fatal|Drain", text)
    if code > _LAST_KNOWN or (code in (*_NVLINK5, _RECOVERY_ACTION) and not is_said):
        return GpuChange.UNCLEAR, f"Xid {code}"
    return None, f"Xid {code}, which needs no reset of the GPU"
