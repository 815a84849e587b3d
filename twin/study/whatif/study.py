"""Tests some maintenance as a whole, and on a no-go plans it in waves that pass."""

from collections.abc import Sequence

from twin.runs.options import blaming
from twin.scenario import Expect, Scenario
from twin.scenario.calibration_status import status_of
from twin.scenario.notation import Reading, relative_increase, time
from twin.study.batch.folder import fingerprint
from twin.study.batch.runner import Hosting, seeded, studying
from twin.study.batch.trials import note_if_long, trials_of
from twin.study.whatif.answer import PLAN, WhatIf
from twin.study.whatif.batches import split
from twin.study.whatif.tester import Tester
from twin.study.whatif.today import today
from twin.study.whatif.work import Work
from twin.units import MAX_TIME_PS

DEFAULT_LIMIT = 0.05


def whatif(
    scenario: Scenario,
    reboot: Sequence[str],
    outage: str,
    max_slowdown: str | None = None,
    seeds: int = 5,
    hosting: Hosting | None = None,
    drain: Sequence[str] = (),
) -> WhatIf:
    """The arguments are the flags of `twin whatif`, with `outage` for --for."""
    hosting, work, state = hosting or Hosting(), Work(scenario, reboot, drain), today(scenario)
    with blaming("--for"):
        outage_ps = int(time(1, MAX_TIME_PS // 2).read(outage, Reading()))
    limit, origin = _limit(max_slowdown, scenario.expect)
    trials = trials_of(state.scenario, outage_ps)
    seeded(scenario, seeds, least=2)
    hosting.require_room(trials[0].scenario)
    parts = [fingerprint(trials[0].scenario, work.actions(work.targets), outage_ps)]
    question = (fingerprint(scenario), limit)
    with studying(hosting, "whatif", scenario.name, parts, 2 * seeds, question) as runner:
        others = scenario.expect.model_copy(update={"slowdown": None})
        if others.model_dump() != Expect().model_dump():
            runner.note("Of the scenario's `expect`, only slowdown bears on a what-if.")
        note_if_long(runner, trials[0], 2 * seeds)
        tester = Tester(runner, scenario, work, trials, seeds, limit, state.flapping)
        verdict, folder = tester.at_once(), runner.folder
        answer = WhatIf(
            verdict, outage_ps, limit, origin, scenario, state, folder.path, status_of(scenario)
        )
        if not (verdict.go or verdict.fails_anyway):
            runner.note(f"{answer.headline()}. Looking for waves that pass.")
            # Idle hosts come first, while no rank has moved to them.
            others_first = tuple(name for name in work.targets if name not in work.with_ranks)
            for targets, passes in (
                (others_first, tester.passes),
                (tuple(work.with_ranks), tester.passes_on_spares),
            ):
                batches, never = split(targets, passes)
                answer.batches += [tester.verdicts[batch] for batch in batches]
                answer.never += [tester.verdicts[(target,)] for target in never]
        folder.write_json("whatif.json", answer.facts())
        folder.write(PLAN, answer.plan_csv())
    return answer


def _limit(flag: str | None, expect: Expect) -> tuple[float, str]:
    if flag is not None:
        with blaming("--max-slowdown"):
            return float(relative_increase().read(flag, Reading())), "from --max-slowdown"
    if expect.slowdown is not None:
        return expect.slowdown, "from the scenario's expect.slowdown"
    return DEFAULT_LIMIT, "the default; --max-slowdown sets another"
