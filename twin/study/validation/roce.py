"""RoCEv2 beside MRC. ECMP's collisions fall by chance, so some figures are means over seeds."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from twin.scenario.units import MS
from twin.study.validation.rows import (
    ABOUT,
    GBPS,
    NO_EFFECT,
    PERCENT,
    Row,
    holds,
    near,
    percent_below,
    under,
    unjudged,
)
from twin.study.validation.trial import Bench, Trial, flow_gbps, gbps

PAPER = "RoCE in the MRC paper"

_SEEDS = (1, 2, 3)
_MRC = {"transport.kind": "mrc"}
_FOUR_PLANES = {"fabric.planes": 4, "fabric.link_rate": "100Gb/s", "transport.evs": 256}
_EARLY_TIMEOUT = "100us"
_VICTIM, _VICTIMS_PEER = 11, 1


def _bus_gbps(bench: Bench, changes: Mapping[str, object]) -> float:
    trial = bench.run(changes)
    return gbps(trial.totals.delivered_bytes / trial.scenario.fabric.gpus, trial.steps[-1].end_ps)


def all_reduce(bench: Bench) -> Iterator[Row]:
    mrc = _bus_gbps(bench, _MRC | _FOUR_PLANES)
    one, eight, sixteen = (_bus_gbps(bench, {"transport.qps_per_peer": n}) for n in (1, 8, 16))
    in_order = _bus_gbps(bench, {"workload.step.0.ranks": None})
    share = 100 * one / mrc
    yield near(
        "RoCE with 1 QP, of MRC's bandwidth", "about half", share, PERCENT, 50, ABOUT
    ).noting(
        f"MRC gets {GBPS.show(mrc)}. The ring runs at the pace of its most crowded link, so this "
        f"turns on the wiring, which is not published: in rank order it is "
        f"{PERCENT.show(100 * in_order / mrc)}."
    )
    first, further = 100 * (eight / one - 1), 100 * (sixteen / eight - 1)
    yield holds("Gain from 1 QP to 8", "they help", PERCENT.show(first), first > ABOUT, "over 10%")
    yield under("Gain from 8 QPs to 16", "little", further, PERCENT, ABOUT).if_missed(
        "More QPs go on evening out the links' loads."
    )
    lead = 100 * (mrc / sixteen - 1)
    yield holds("MRC with 1 QP over RoCE with 16", "ahead", PERCENT.show(lead), lead > 0, "over 0%")
    for loss, words, limit in (("0.1%", "poor", 50), ("1%", "nearly useless", 10)):
        lossy = {"faults": [{"kind": "loss", "target": "nic*", "direction": "in", "rate": loss}]}
        kept = 100 * _bus_gbps(bench, lossy) / one
        early = 100 * _bus_gbps(bench, lossy | {"transport.early_timeout": _EARLY_TIMEOUT}) / one
        quantity = f"Bandwidth that RoCE with 1 QP keeps at {loss} loss"
        yield under(quantity, words, kept, PERCENT, limit).noting(
            "That is the work of NCCL's timeout, 4.29 s for each lost tail, and the paper's NIC "
            "may not wait so long. With "
            f"`early_timeout: {_EARLY_TIMEOUT}` it is {PERCENT.show(early)}."
        )


def _first_finish_ps(trial: Trial) -> int:
    return min(flow.finish_ps for flow in trial.flows)


def _victim_gbps(bench: Bench, changes: Mapping[str, object], seed: int) -> tuple[float, int]:
    """While all the flows are active; and the pauses of the whole run."""
    trial = bench.run({"seed": seed, **changes}, watch=[f"nic{_VICTIMS_PEER}"])
    rate = trial.arriving_gbps(_VICTIM, MS, _first_finish_ps(trial))
    return rate, trial.totals.recovery.get("pauses", 0)


def _alone_gbps(bench: Bench, changes: Mapping[str, object]) -> float:
    only_victim = [{"from": _VICTIM, "to": _VICTIMS_PEER, "size": "100MB"}]
    return flow_gbps(bench.run({"workload.step.0.list": only_victim, **changes}).flows[0])


def _by_seed(rates: tuple[float, ...]) -> str:
    return f"By seed, the victim gets {', '.join(f'{rate:.0f}' for rate in rates)} Gb/s."


def incast(bench: Bench) -> Iterator[Row]:
    for qps, label in ((1, "1 QP"), (8, "8 QPs")):
        changes = {"transport.qps_per_peer": qps, "transport.congestion_control": "none"}
        rates, _ = zip(*(_victim_gbps(bench, changes, seed) for seed in _SEEDS), strict=True)
        mean, quantity = fmean(rates), f"The victim under PFC alone, {label}"
        row = holds(quantity, "30 to 100 Gb/s", GBPS.show(mean), 30 <= mean <= 100, "that range")
        yield row.noting(_by_seed(rates)).if_missed(
            "The victim is paused only on the links that it shares with the incast."
        )
    rates, pauses = zip(*(_victim_gbps(bench, {}, seed) for seed in _SEEDS), strict=True)
    lost = percent_below(fmean(rates), _alone_gbps(bench, {}))
    quantity = "Throughput lost by the victim under DCQCN, 1 QP"
    row = near(quantity, "about 25%", lost, PERCENT, 25, ABOUT).noting(_by_seed(rates))
    yield row.if_missed("The paper's DCQCN settings are not published, and none was fitted.")
    yield holds(
        "Pauses under DCQCN, 1 QP", "PFC still fires", str(sum(pauses)), any(pauses), "over 0"
    ).if_missed("With HPCC's thresholds, DCQCN cuts the rates before a port reaches its share.")
    lost = percent_below(_victim_gbps(bench, _MRC, 1)[0], _alone_gbps(bench, _MRC))
    yield under("Throughput lost by the victim under MRC", "none", lost, PERCENT, NO_EFFECT)


def _utilisation(bench: Bench, changes: Mapping[str, object]) -> float:
    """The flows' mean goodput over a link's rate. Each NIC sends one flow and receives one."""
    trial = bench.run(changes)
    return 100 * fmean(map(flow_gbps, trial.flows)) * 1e9 / trial.scenario.fabric.link_rate_bps


def ecmp_permutation(bench: Bench) -> Iterator[Row]:
    quantity = "Payload's share of the NIC links"
    for control, label, why in (
        ("none", "PFC alone", "Pauses spread each collision to flows that have no part in it."),
        ("dcqcn", "DCQCN", "DCQCN's first cuts go deep, and these flows are too short to recover."),
    ):
        hashed = _utilisation(bench, {"transport.congestion_control": control})
        row = near(f"{quantity}, ECMP with {label}", "near 60%", hashed, PERCENT, 60, ABOUT)
        yield row.if_missed(why)
    sprayed = _utilisation(bench, _MRC)
    row = near(f"{quantity}, MRC", "95%", sprayed, PERCENT, 95, NO_EFFECT)
    yield row.if_missed(
        "Headers alone leave 96.2%, and a flow's first and last round trips cost more."
    )
    adaptive = _utilisation(bench, {"transport.kind": "infiniband"})
    yield unjudged(f"{quantity}, InfiniBand's adaptive routing", "", PERCENT.show(adaptive))
