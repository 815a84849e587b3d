"""RoCEv2 beside MRC. ECMP's collisions fall by chance, so some figures are means over seeds."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from twin.scenario.workload.ops import FlowsOp
from twin.study.validation.rows import (
    ABOUT,
    GBPS,
    NO_EFFECT,
    PERCENT,
    SMALL_EFFECT,
    Row,
    holds,
    near,
    percent_below,
    under,
    unjudged,
)
from twin.study.validation.runner import ScenarioRunner, Trial, Unmeasurable, flow_gbps
from twin.units import MS, SECOND

PAPER = "RoCE in the MRC paper"

HPN_PAPER = "Alibaba HPN, SIGCOMM 2024"

_SEEDS = (1, 2, 3)
_MRC = {"transport.kind": "mrc"}
_FOUR_PLANES = {"fabric.planes": 4, "fabric.link_rate": "100Gb/s", "transport.evs": 256}
_SETTLE_PS, _WINDOW_PS = 30 * MS, 10 * MS
"""By then the buffers have filled, and DCQCN has won back its first cuts."""
_EVEN_OUT_PS = 500 * MS
"""DCQCN's steps of 50 Mb/s take this long to even out two QPs that share a link of 400 Gb/s."""
_VICTIM, _VICTIMS_PEER = 11, 1
_SMALL, _LARGE = "4MB", "64MB"
_POLLARAS_TIMER = "Pollara's retransmission timer is not published, so it has ConnectX's."
_THORS_DCQCN = (
    "Cluster D has Thor Ultras, whose DCQCN is not published, so the twin runs a ConnectX's."
)
_ONE_FLOW = [{"from": 0, "to": 8, "size": "100MB"}]


def _bus_gbps(runner: ScenarioRunner, changes: Mapping[str, object]) -> float:
    return runner.run(changes).bus_gbps


def _by_seeds_gbps(runner: ScenarioRunner, qps: int) -> list[float]:
    return [_bus_gbps(runner, {"seed": seed, "transport.qps_per_peer": qps}) for seed in _SEEDS]


def _under_loss_gbps(runner: ScenarioRunner, changes: Mapping[str, object], loss: str) -> float:
    faults = [{"kind": "loss", "target": "nic*", "direction": "in", "rate": loss}]
    return _bus_gbps(runner, {**changes, "faults": faults})


def all_reduce(runner: ScenarioRunner) -> Iterator[Row]:
    mrc, by_seed = _bus_gbps(runner, _MRC | _FOUR_PLANES), _by_seeds_gbps(runner, 1)
    one, eight, sixteen = fmean(by_seed), *(fmean(_by_seeds_gbps(runner, n)) for n in (8, 16))
    in_order = _bus_gbps(runner, {"workload.step.0.ranks": None})
    shares = ", ".join(PERCENT.show(100 * each / mrc) for each in by_seed)
    quantity = "RoCE with 1 QP, of MRC's bandwidth"
    yield near(quantity, "about half", 100 * one / mrc, PERCENT, 50, ABOUT).noting(
        f"MRC gets {GBPS.show(mrc)}, and by seed RoCE {shares} of that. A ring runs at the pace of "
        "its most crowded link, and each of NCCL's channels has QPs of its own. The paper does not "
        f"give its wiring. In rank order it is {PERCENT.show(100 * in_order / mrc)}."
    )
    first, further = 100 * (eight / one - 1), 100 * (sixteen / eight - 1)
    yield holds("Gain from 1 QP to 8", "they help", PERCENT.show(first), first > ABOUT, "over 10%")
    yield under("Gain from 8 QPs to 16", "little", further, PERCENT, ABOUT).if_missed(
        "More QPs go on evening out the links' loads."
    )
    lead = 100 * (mrc / sixteen - 1)
    yield holds("MRC with 1 QP over RoCE with 16", "ahead", PERCENT.show(lead), lead > 0, "over 0%")
    for loss, words, limit in (("0.1%", "poor", 50), ("1%", "nearly useless", 10)):
        kept = 100 * fmean(_under_loss_gbps(runner, {"seed": s}, loss) for s in _SEEDS) / one
        quantity = f"Bandwidth that RoCE with 1 QP keeps at {loss} loss"
        yield under(quantity, words, kept, PERCENT, limit).noting(_POLLARAS_TIMER)


def all_to_all(runner: ScenarioRunner) -> Iterator[Row]:
    sized = {size: {"workload.step.0.size": size} for size in (_SMALL, _LARGE)}
    one = {size: _bus_gbps(runner, changes) for size, changes in sized.items()}
    least, tolerance = 0.0, "over 0%"
    for size, words in ((_SMALL, "ahead"), (_LARGE, "most when large")):
        lead = 100 * (_bus_gbps(runner, sized[size] | _MRC | _FOUR_PLANES) / one[size] - 1)
        quantity = f"MRC over RoCE with 1 QP, {size}"
        row = holds(quantity, words, PERCENT.show(lead), lead > least, tolerance)
        yield row.noting(f"At {size} RoCE gets {GBPS.show(one[size])}.").if_missed(
            "With a QP or more to each of 63 peers, ECMP loads these links about evenly. RoCE's "
            "headers are shorter, and its one fast port sends a packet in a quarter of the time."
        )
        least, tolerance = max(lead, 0), "over the row above"
    lost = percent_below(_bus_gbps(runner, {"transport.qps_per_peer": 16}), one[_LARGE])
    quantity = f"Bandwidth lost from 1 QP to 16, {_LARGE}"
    row = holds(quantity, "a little", PERCENT.show(lost), 0 < lost < ABOUT, f"0 to {ABOUT}%")
    yield row.if_missed(
        "More QPs even out ECMP's collisions, and cost the twin nothing: its hosts post a Write in "
        "no time, and its NICs hold every QP in fast memory."
    )
    quantity = "Bandwidth that RoCE keeps at 0.1% loss"
    kept = {size: 100 * _under_loss_gbps(runner, sized[size], "0.1%") / one[size] for size in sized}
    row = under(f"{quantity}, {_SMALL}", "very poor", kept[_SMALL], PERCENT, 50)
    yield row.noting(_POLLARAS_TIMER)
    row = near(f"{quantity}, {_LARGE}", "hardly suffers", kept[_LARGE], PERCENT, 100, SMALL_EFFECT)
    yield row.if_missed(
        "Up to 1GB, timeouts add about 15 ms whatever the size, so only a far larger op could hide "
        "them. The paper's collectives go up to 16GB, which takes too long here."
    )


def _steady(
    runner: ScenarioRunner,
    changes: Mapping[str, object],
    pairs: Mapping[int, int],
    settle_ps: int = _SETTLE_PS,
) -> tuple[list[float], Trial]:
    """The rates of those senders to their receivers, once all the scenario's flows have settled.

    The paper's flows last for seconds and keep every QP busy, so these have no end.
    """
    (op,) = runner.load(changes).workload.step
    assert isinstance(op, FlowsOp)
    endless = {f"workload.step.0.list.{index}.size": "1TB" for index in range(len(op.flows))}
    watch, until_ps = [f"nic{each}" for each in pairs.values()], settle_ps + _WINDOW_PS
    trial = runner.sample({**changes, **endless}, watch, settle_ps, until_ps)
    return [trial.arriving_gbps(source, settle_ps, until_ps) for source in pairs], trial


def _flows_gbps(runner: ScenarioRunner, qps: int, control: str) -> list[float]:
    """The rate of every flow of every seed."""
    changes = {"transport.qps_per_peer": qps, "transport.congestion_control": control}
    pairs = {source: source + 8 for source in range(8)}
    settle_ps = _EVEN_OUT_PS if (qps, control) == (1, "dcqcn") else _SETTLE_PS
    runs = (_steady(runner, {"seed": seed, **changes}, pairs, settle_ps) for seed in _SEEDS)
    return [rate for rates, _ in runs for rate in rates]


def one_to_one(runner: ScenarioRunner) -> Iterator[Row]:
    full = max(map(flow_gbps, runner.run({"workload.step.0.list": _ONE_FLOW}).flows))
    means = {}
    for control, label in (("none", "PFC alone"), ("dcqcn", "DCQCN")):
        rates = _flows_gbps(runner, 1, control)
        means[control] = fmean(rates), fmean(_flows_gbps(runner, 8, control))
        even = sum(any(abs(n * r / full - 1) <= ABOUT / 100 for n in (1, 2, 3)) for r in rates)
        is_met = even == len(rates) and min(rates) < 0.75 * full
        quantity = f"Flows near the full rate, a half or a third, 1 QP, {label}"
        row = holds(quantity, "all", f"{even} of {len(rates)}", is_met, f"±{ABOUT}%")
        extremes = f"{min(rates):.0f} to {max(rates):.0f} Gb/s"
        yield row.noting(f"With {label} they get {extremes}.").if_missed(_THORS_DCQCN)
    gain = 100 * (means["none"][1] / means["none"][0] - 1)
    yield under("Gain from 1 QP to 8, PFC alone", "little", gain, PERCENT, ABOUT)
    lead = 100 * (means["dcqcn"][1] / means["none"][1] - 1)
    row = holds("DCQCN over PFC alone, 8 QPs", "better", PERCENT.show(lead), lead > 0, "over 0%")
    yield row.if_missed(_THORS_DCQCN)


def _victim_gbps(
    runner: ScenarioRunner, changes: Mapping[str, object], seed: int
) -> tuple[float, int]:
    """The victim's settled rate, and the pauses of the whole run."""
    (rate,), trial = _steady(runner, {"seed": seed, **changes}, {_VICTIM: _VICTIMS_PEER})
    return rate, trial.totals.recovery.get("pauses", 0)


def _alone_gbps(runner: ScenarioRunner, changes: Mapping[str, object]) -> float:
    only_victim = [{"from": _VICTIM, "to": _VICTIMS_PEER, "size": "100MB"}]
    return flow_gbps(runner.run({"workload.step.0.list": only_victim, **changes}).flows[0])


def _by_seed(rates: tuple[float, ...]) -> str:
    return f"By seed, the victim gets {', '.join(f'{rate:.0f}' for rate in rates)} Gb/s."


def incast(runner: ScenarioRunner) -> Iterator[Row]:
    for qps, label in ((1, "1 QP"), (8, "8 QPs")):
        changes = {"transport.qps_per_peer": qps, "transport.congestion_control": "none"}
        rates, _ = zip(*(_victim_gbps(runner, changes, seed) for seed in _SEEDS), strict=True)
        mean, quantity = fmean(rates), f"The victim under PFC alone, {label}"
        row = holds(quantity, "30 to 100 Gb/s", GBPS.show(mean), 30 <= mean <= 100, "that range")
        yield row.noting(_by_seed(rates)).if_missed(
            "The victim is paused only on the links that it shares with the incast."
        )
    rates, pauses = zip(*(_victim_gbps(runner, {}, seed) for seed in _SEEDS), strict=True)
    lost = percent_below(fmean(rates), _alone_gbps(runner, {}))
    quantity = "Throughput lost by the victim under DCQCN, 1 QP"
    row = near(quantity, "about 25%", lost, PERCENT, 25, ABOUT).noting(_by_seed(rates))
    yield row.if_missed(
        f"{_THORS_DCQCN} With even shares, the quarter of the incast that crosses the victim's "
        "spine would take 25%. Here those flows are marked on two links, and give way."
    )
    yield holds(
        "Pauses under DCQCN, 1 QP", "PFC still fires", str(sum(pauses)), any(pauses), "over 0"
    ).if_missed(
        "DCQCN holds each queue under 10 MB, and a port is paused at an assumed ninth of 167 MB. "
        "The paper's switches were parts of shared chips, with thresholds that it does not give."
    )
    lost = percent_below(_victim_gbps(runner, _MRC, 1)[0], _alone_gbps(runner, _MRC))
    yield under("Throughput lost by the victim under MRC", "none", lost, PERCENT, NO_EFFECT)


def bonded_link_down(runner: ScenarioRunner) -> Iterator[Row]:
    """The steps that begin a second or more after the fault, against those before it."""

    def slowdown(changes: Mapping[str, object]) -> float:
        trial = runner.attempt(changes)  # A link that fails during compute drops nothing.
        (down_ps,) = trial.times_of("fault")
        before = [s.end_ps - s.start_ps for s in trial.steps if s.end_ps <= down_ps]
        after = [s.end_ps - s.start_ps for s in trial.steps if s.start_ps >= down_ps + SECOND]
        if trial.times_of("qp_failure") or not (before and after):
            raise Unmeasurable("The job does not run on both sides of the fault.")
        return 100 * (fmean(after) / fmean(before) - 1)

    slower, without_tp = slowdown({}), slowdown({"workload.parallel.tp": 1})
    quantity = "Slowdown with one of a NIC's two links down"
    yield holds(quantity, "6.25%", PERCENT.show(slower), 3 <= slower <= 10, "3 to 10%").noting(
        "The paper gives no layout, and the figure turns on it. With TP 1 it is "
        f"{PERCENT.show(without_tp)}, since a ring through every H800 waits for NVLink even with "
        "half a NIC. That layout was tried first, so this row is no blind prediction."
    )


def _utilisation(runner: ScenarioRunner, changes: Mapping[str, object]) -> float:
    """The flows' mean goodput over a link's rate. Each NIC sends one flow and receives one."""
    trial = runner.run(changes)
    return 100 * fmean(map(flow_gbps, trial.flows)) * 1e9 / trial.scenario.fabric.link_rate_bps


def ecmp_permutation(runner: ScenarioRunner) -> Iterator[Row]:
    quantity = "Payload's share of the NIC links"
    for control, label, why in (
        ("none", "PFC alone", "Pauses spread each collision to flows that have no part in it."),
        ("dcqcn", "DCQCN", "DCQCN's first cuts go deep, and these flows are too short to recover."),
    ):
        hashed = _utilisation(runner, {"transport.congestion_control": control})
        row = near(f"{quantity}, ECMP with {label}", "near 60%", hashed, PERCENT, 60, ABOUT)
        yield row.if_missed(why)
    sprayed = _utilisation(runner, _MRC)
    row = near(f"{quantity}, MRC", "95%", sprayed, PERCENT, 95, NO_EFFECT)
    yield row.if_missed(
        "Headers alone leave 96.2%, and a flow's first and last round trips cost more."
    )
    adaptive = _utilisation(runner, {"transport.kind": "infiniband"})
    yield unjudged(f"{quantity}, InfiniBand's adaptive routing", "", PERCENT.show(adaptive))
