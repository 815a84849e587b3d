import numpy as np
import pytest

from twin.study.batch.estimator import CostEstimate, cost_of
from twin.study.batch.runs import STEP, STEPS, FinishedRun, RunPair
from twin.units import SECOND


def finished(folder, durations_s, last_loss_s=0):
    ends = np.cumsum(durations_s) * SECOND
    spans = zip([0, *ends[:-1]], ends, strict=True)
    folder.mkdir()
    np.save(folder / STEPS, np.array([(0, n, *span) for n, span in enumerate(spans)], STEP))
    return FinishedRun({"last_loss_ps": last_loss_s * SECOND}, folder)


def test_a_stall_counts_once_and_a_slowdown_for_the_whole_time(tmp_path):
    healthy = finished(tmp_path / "a", [4] * 10)
    faulted = finished(tmp_path / "b", [4, 25, 5, 5, 5, 5, 5, 5, 7, 4], last_loss_s=10)
    cost = cost_of(RunPair(healthy, faulted), 4 * SECOND, 59 * SECOND)
    assert cost.is_settled and cost.slowdown == pytest.approx(0.25)
    # In 1,025 s there are the long step and 200 of 5 s, and the repair costs 3 s more.
    assert cost.lost_over(1025) == pytest.approx(21 + 200 + 3)
    assert cost.slowdown_over(1025) == pytest.approx(224 / (201 * 4))
    hours = CostEstimate((cost, cost)).lost_gpu_hours(1025, 7200)
    assert hours == pytest.approx((448, 448, 448))


def test_a_job_that_still_loses_packets_goes_at_the_pace_of_its_last_steps(tmp_path):
    healthy = finished(tmp_path / "a", [4] * 5)
    cost = cost_of(RunPair(healthy, finished(tmp_path / "b", [9, 8, 7, 6, 6], last_loss_s=35)))
    assert not cost.is_settled and cost.slowdown == pytest.approx(0.5)
