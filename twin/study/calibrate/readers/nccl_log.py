"""What NCCL prints under NCCL_DEBUG=INFO: its settings, its channels and its transports."""

import re
from collections import Counter, defaultdict

from twin.io.files import InputFile
from twin.study.calibrate.evidence import Evidence, NcclLog
from twin.study.calibrate.readers.lines import LineReader

_LINE = re.compile(r"([\w.-]{1,100}):(\d+):\d+ \[(\d+)\] NCCL INFO (.*)")
_SET = re.compile(r"(NCCL_\w+) set by environment to (\S+)")
_CHANNELS = re.compile(r"(\d{1,3}) coll channels")
_RANKS = re.compile(r"comm \S+ rank \d+ nranks (\d{1,7})\b", re.IGNORECASE)


class NcclInfo(LineReader):
    def __init__(self, file: InputFile) -> None:
        super().__init__(file)
        self._is_seen = self._lacks_nvls = self._uses_sockets = False
        self._environment: dict[str, str] = {}
        self._pending: dict[tuple[str, ...], int] = {}
        """The channels of the communicator that each process is setting up."""
        self._channels: dict[int, Counter[int]] = defaultdict(Counter)
        self._without_gpudirect: set[str] = set()

    def feed(self, number: int, line: str) -> None:
        if "NCCL INFO" not in line or not (match := _LINE.search(line)):
            return
        self._is_seen, process, text = True, match.groups()[:3], match[4]
        if setting := _SET.match(text):
            self._environment[setting[1]] = setting[2].rstrip(".")
        elif channels := _CHANNELS.match(text):
            self._pending[process] = int(channels[1])
        elif "Init COMPLETE" in text and (ranks := _RANKS.search(text)):
            if count := self._pending.pop(process, 0):
                self._channels[int(ranks[1])][count] += 1
        elif "via NET/" in text and "[send]" in text and "GDRDMA" not in text:
            self._without_gpudirect.add(match[1])
        self._lacks_nvls |= "NVLS multicast support is not available" in text
        self._uses_sockets |= "via NET/Socket" in text

    def evidence(self) -> Evidence:
        if not self._is_seen:
            return Evidence()
        # Communicators of one size that differ in their channels lie differently on the cluster.
        channels = {ranks: min(seen) for ranks, seen in self._channels.items() if len(seen) == 1}
        log = NcclLog(
            self.file.path.name,
            self._environment,
            channels,
            self._lacks_nvls,
            self._uses_sockets,
            tuple(sorted(self._without_gpudirect)),
        )
        return Evidence(nccl_logs=[log])
