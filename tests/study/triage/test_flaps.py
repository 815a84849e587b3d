import numpy as np
import pytest

import twin
from twin.study.batch.runs import STEP, STEPS, FinishedRun, RunPair
from twin.study.triage.condition import Episode, Recurrence
from twin.study.triage.flaps import FlapSample
from twin.units import SECOND


def finished(folder, ends_s, status="completed", flaps_s=()):
    folder.mkdir()
    ends_ps = [end_s * SECOND for end_s in ends_s]
    rows = [(0, n, *span) for n, span in enumerate(zip([0, *ends_ps], ends_ps, strict=False))]
    np.save(folder / STEPS, np.array(rows, STEP))
    times_ps = [[at and at * SECOND, at and (at + 1) * SECOND] for at in flaps_s]
    return FinishedRun({"status": status, "fault_times_ps": times_ps}, folder)


@pytest.mark.parametrize(
    ("ends_s", "flaps_s", "lost_s_per_flap"),
    [
        ([1, 2], (2, 12, 22), 19 / 3),  # The third step was due at 3 s, and still open at 22 s.
        ([1, 2, 7], (2, 12, 22), (4 + 14) / 3),
        ([1, 2], (2, None, None), 0),  # The flap that kills is paid for by the restart.
    ],
)
def test_a_dead_job_has_lost_the_stall_before_its_last_flap(
    tmp_path, ends_s, flaps_s, lost_s_per_flap
):
    flap = {"kind": "down", "target": "nic0/p0", "at": "0s", "for": "1s"}
    scenario = twin.load("t1-down", set={"faults": [flap]})
    every_10_s = Recurrence((Episode(scenario.faults, 10 * SECOND),), "as logged")
    sample = FlapSample(every_10_s, 3, SECOND, scenario.without_faults(), 0.0)
    healthy = finished(tmp_path / "healthy", range(1, 30))
    faulted = finished(tmp_path / "faulted", ends_s, "job_failed", flaps_s)
    assert sample.cost(RunPair(healthy, faulted)).lost_share == pytest.approx(lost_s_per_flap / 10)
