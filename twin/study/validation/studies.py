"""Holds the goodput study to published interruptions, and the search to trying every design."""

import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from twin.scenario import shipped
from twin.scenario.fabric.prices import load_prices
from twin.study.batch.runner import Hosting
from twin.study.goodput import GoodputQuestion, goodput, load_rates
from twin.study.search import DESIGNS, Limits, search
from twin.study.search.space import Space
from twin.study.validation.rows import COUNT, LOOSELY, Row, holds, near, unjudged
from twin.study.validation.runner import ScenarioRunner

LLAMA_PAPER = "The Llama 3 paper, arXiv:2407.21783"
_GPUS, _DAYS, _INTERRUPTIONS = 16384, 54, 35
_FAULTS_ON = 1024
_SPACE = Space(
    [{"kind": ["multiplane"], "planes": [2, 4], "oversubscription": [1, 1.5, 2]}],
    [{"kind": ["mrc"], "timeout": [5, 10]}],
)
_PART = 8


def interruptions(runner: ScenarioRunner) -> Iterator[Row]:
    question = GoodputQuestion(
        ["roce", "mrc"], [_GPUS], [_FAULTS_ON], load_rates(), seeds=1, checks_assumptions=False
    )
    with tempfile.TemporaryDirectory() as folder:
        hosting = Hosting(Path(folder), runner.local)
        models = goodput(str(shipped()[runner.name]), {}, question, hosting).rows
    roce, mrc = (_DAYS * each.restarts_per_day(each.of_network) for each in models)
    quantity = f"Restarts for switches and cables, RoCE on {_GPUS:,} GPUs for {_DAYS} days"
    yield (
        near(quantity, str(_INTERRUPTIONS), roce, COUNT, _INTERRUPTIONS, LOOSELY)
        .noting(
            "The [goodput study](studies.md#method) takes its rates for links and switches from "
            "other operators, so this figure is none of its inputs. What each fault does is "
            f"simulated on {_FAULTS_ON:,} GPUs."
        )
        .if_missed("No flap of a NIC's link is counted, for want of a published rate.")
    )
    yield unjudged("The same under MRC", "", COUNT.show(mrc))


def _beats(one: Sequence[float], other: Sequence[float]) -> bool:
    return one != other and all(a <= b for a, b in zip(one, other, strict=True))


def small_search(runner: ScenarioRunner) -> Iterator[Row]:
    quantity = f"Points of the true front of {_SPACE.size} designs"
    if find_spec("pymoo") is None:
        yield unjudged(quantity, "all", "not run").noting("It needs the extra `search`.")
        return
    with tempfile.TemporaryDirectory() as folder:
        source, hosting = str(shipped()[runner.name]), Hosting(Path(folder), runner.local)
        free, limited = (
            search(source, {}, _SPACE, designs, Limits(), load_prices(), hosting, check=False)
            for designs in (DESIGNS, _PART)
        )
    tried = sorted(str(each.candidate.design) for each in free.scored)
    is_whole = tried == sorted(str(_SPACE.design(genes)) for genes in _SPACE.everything())
    points = {each.objectives for each in free.scored if each.objectives}
    true = {point for point in points if not any(_beats(other, point) for other in points)}
    found, some = ({each.objectives for each in result.front} for result in (free, limited))
    twin = f"{len(found & true)} of {len(true)}"
    yield holds(quantity, "all", twin, is_whole and found == true, "all, and no other")
    twin = f"{len(some & true)} of {len(true)}"
    yield unjudged(f"The same, if only {_PART} may be scored", "", twin)
