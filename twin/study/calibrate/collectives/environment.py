"""The keys that NCCL's own log states, so that they need no fit."""

from collections.abc import Sequence

from twin.study.calibrate.collectives.bench import Bench, Settings
from twin.study.calibrate.evidence import NcclLog
from twin.study.calibrate.results import Finding, Outcome, listed
from workloads.nccl.protocols import PROTOCOLS
from workloads.nccl.tuning import Rule

_ALGORITHMS = {"ring": "ring", "tree": "tree", "nvls": "nvls", "nvlstree": "nvls"}


def _left_by(text: str, names: Sequence[str]) -> set[str]:
    """What a list like `Ring,Tree` or `^LL128` allows. One for each collective allows all here."""
    words = set(text.lower().removeprefix("^").split(","))
    if ":" in text or not text:
        return set(names)
    return set(names) - words if text.startswith("^") else set(names) & words


def could_be_logged(rule: Rule) -> bool:
    """Whether a rule has the form of those that a log gives."""
    general = Rule(algorithm=rule.algorithm)
    own = general._replace(ranks=rule.ranks, nodes=rule.nodes, channels=rule.channels)
    return rule == (own if rule.channels and rule.ranks and rule.nodes else general)


class Environment:
    def __init__(self, logs: Sequence[NcclLog], bench: Bench, outcome: Outcome) -> None:
        self._logs, self._bench, self._outcome = logs, bench, outcome
        self.settings: dict[str, object] = {}
        self.evidence: dict[str, str] = {}
        self.rules: dict[Rule, str] = {}
        """Each with its evidence."""
        if logs:
            self._read_switches()
            self._read_rules()
            self._check_transports()

    def _variable(self, name: str) -> str:
        values = {log.environment.get(name, "") for log in self._logs}
        if len(values) > 1:
            self._outcome.notes.append(f"The logs of NCCL differ in {name}, so it was not taken.")
        return values.pop() if len(values) == 1 else ""

    def _set(self, name: str, value: object, why: str) -> None:
        if self._bench.settings[name] not in (value, None) or name == "protocol":
            self.settings[name] = value
            self.evidence[name] = f"{listed(log.source for log in self._logs)}: {why}"

    def _skip(self, setting: str) -> None:
        self._outcome.notes.append(
            f"{setting[:80]} was not taken, as it leaves several choices open. Tests that ran "
            "under it, or rules in `workload.tuning`, can say which NCCL makes."
        )

    def _read_switches(self) -> None:
        protocols = _left_by(text := self._variable("NCCL_PROTO"), list(PROTOCOLS))
        if len(protocols) == 1:
            self._set("protocol", protocols.pop(), f"NCCL_PROTO={text}")
        elif text:
            self._skip(f"NCCL_PROTO={text}")
        if self._variable("NCCL_NVLS_ENABLE") == "0":
            self._set("nvls_efficiency", 0.0, "NCCL_NVLS_ENABLE=0")
        elif all(log.lacks_nvls for log in self._logs):
            self._set("nvls_efficiency", 0.0, "NVLS multicast is not available")
        if self._variable("NCCL_PXN_DISABLE") == "1":
            self._set("pxn", False, "NCCL_PXN_DISABLE=1")

    def _read_rules(self) -> None:
        text, general = self._variable("NCCL_ALGO"), Rule()
        algorithms = {_ALGORITHMS[each] for each in _left_by(text, list(_ALGORITHMS))}
        if len(algorithms) == 1:
            general = Rule(algorithm=algorithms.pop())
        elif algorithms and "nvls" not in algorithms:
            self._set("nvls_efficiency", 0.0, f"NCCL_ALGO={text}")
        elif text:
            self._skip(f"NCCL_ALGO={text}")
        for log in self._logs if general.algorithm != "nvls" else ():
            for ranks, count in sorted(log.channels.items()):
                is_known = any(rule.ranks == ranks for rule in self.rules)
                if 1 < ranks <= self._bench.working_gpus and 0 < count <= 64 and not is_known:
                    shape = self._bench.shape("all_gather", ranks, None)
                    if count != self._bench.channels(shape):
                        rule = general._replace(ranks=ranks, nodes=shape.nodes, channels=count)
                        self.rules[rule] = f"{log.source}: {count} coll channels"
        if general.algorithm:
            self.rules[general] = f"{self._logs[0].source}: NCCL_ALGO={text}"

    def _check_transports(self) -> None:
        for log in self._logs:
            if log.uses_sockets:
                text = "NCCL sent over TCP sockets and not by RDMA, as when it finds no NIC."
                self._outcome.findings.append(Finding("no RDMA", f"{log.source}: {text}"))
            elif hosts := log.without_gpudirect:
                text = (
                    f"{log.source}: {listed(hosts)} sent without GPUDirect RDMA, through the CPU's "
                    "memory. That suggests a missing driver, or ACS, and makes a host slow."
                )
                self._outcome.findings.append(Finding("no GPUDirect", text))

    def with_rules(self) -> Settings:
        """The settings, with the user's own rules before those of the logs."""
        rules = (*(self._bench.settings["tuning"] or ()), *self.rules)
        return self.settings | ({"tuning": tuple(dict.fromkeys(rules))} if self.rules else {})
