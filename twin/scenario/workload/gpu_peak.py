"""Whether a model's measured times are within its GPU's peak. They are simulated even if not."""

from collections.abc import Iterator

from twin.scenario.scenario import Scenario
from twin.scenario.workload.section import Workload
from twin.units import format_time
from workloads.training.compute import Speed, flop_times, of_slowest_stage
from workloads.training.gpus import Gpu


def _measured_and_least_ps(workload: Workload, gpu: Gpu) -> tuple[str, int, int]:
    job = workload.job()
    forward_ps, backward_ps, _ = flop_times(job, Speed(gpu, workload.precision), 1)
    if workload.step_time_ps:
        microbatch_ps = sum(forward_ps) + sum(backward_ps)
        return "step_time", workload.step_time_ps, microbatch_ps * job.microbatches // job.pp
    return "forward_time", workload.forward_time_ps or 0, of_slowest_stage(job, forward_ps)


def peak_warnings(scenario: Scenario) -> Iterator[str]:
    keys = ["workload", *(f"other_jobs.{name}" for name in scenario.other_jobs)]
    for key, job in zip(keys, scenario.jobs, strict=True):
        if (job.step_time_ps or job.forward_time_ps) and (gpu := job.named_gpu(scenario.fabric)):
            name, measured_ps, least_ps = _measured_and_least_ps(job, gpu)
            if measured_ps < least_ps:
                yield (
                    f"{key}.{name} is below the {format_time(least_ps)} that its FLOPs take at the "
                    f"{job.gpu}'s peak in {job.precision}; check the batch and the sequence, or "
                    "give the job's gpu and precision"
                )
