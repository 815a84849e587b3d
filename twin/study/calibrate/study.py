"""A calibration from its files to the new scenario: NCCL's keys first, and then the job's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from twin.errors import OptionError, unwritable
from twin.io.atomic import replacing
from twin.runs.memory import require_room
from twin.scenario import Scenario, load
from twin.scenario.calibration import Calibration
from twin.scenario.calibration_status import digests_of, status_of
from twin.scenario.loader import as_written
from twin.scenario.workload.trace_program import newly_sized
from twin.study.calibrate.answer import Calibrated
from twin.study.calibrate.collectives.fit import CollectiveFit, stale_keys
from twin.study.calibrate.evidence import HEALTHY, Evidence
from twin.study.calibrate.page import render
from twin.study.calibrate.readers.formats import read_files
from twin.study.calibrate.results import Curve, Outcome, mean_error, notes_of
from twin.study.calibrate.steps import profiles
from twin.study.calibrate.steps.compute import ROUNDS, HealthyRuns
from twin.study.calibrate.steps.fit import StepFit
from twin.study.calibrate.steps.stated import take_stated_keys
from twin.study.calibrate.writing import record_text, scenario_text
from twin.study.progress import StageProgress


@dataclass(frozen=True)
class CalibrationRequest:
    source: str
    files: Sequence[Path]
    out: Path
    overwrite: bool = False

    @property
    def page(self) -> Path:
        return self.out.with_suffix(".html")

    def check(self) -> None:
        if self.out.is_dir() or self.out.suffix.lower() == ".html":
            raise OptionError(f"-o needs the name of a new YAML file, not {self.out}")
        for path in (self.out, self.page):
            if any(path.resolve() == each.resolve() for each in self.files):
                raise OptionError(f"{path} is one of the measurements; give -o another name")
            if path.exists() and not self.overwrite:
                raise OptionError(f"{path} exists; give -o another name, or add --overwrite")


class _Calibrator:
    def __init__(self, request: CalibrationRequest, progress: StageProgress) -> None:
        self._request, self._progress, self._outcome = request, progress, Outcome()
        self._given = load(request.source)
        self._earlier = self._given.calibration or Calibration()
        self._collectives: CollectiveFit | None = None
        self._steps: StepFit | None = None

    def _fitted(self) -> tuple[str, ...]:
        """With those of an earlier calibration that still stand."""
        keys = self._outcome.keys
        named = dict.fromkeys([*self._earlier.fitted, *keys])
        return tuple(key for key in named if key not in keys or keys[key].value is not None)

    def _load(self, settings: Mapping[str, object] | None = None) -> Scenario:
        """The scenario as it has been fitted so far."""
        keys = {key: each.value for key, each in self._outcome.keys.items()}
        keys |= dict.fromkeys(newly_sized(self._given))  # As the written scenario will size them.
        keys["calibration"] = {"fitted": list(self._fitted())}
        return load(self._request.source, keys | dict(settings or {}))

    def _fit_collectives(self, evidence: Evidence) -> None:
        if evidence.sweeps:  # These take the place of the tests that it was calibrated on before.
            self._outcome.keys |= stale_keys(self._given, bool(evidence.nccl_logs))
        self._collectives = fit = CollectiveFit(self._load, evidence, self._progress.advance)
        self._progress.begin("Fitting collectives", 3 * sum(len(s.times_s) for s in fit.series))
        fit.fit()
        self._outcome.keys |= fit.outcome.keys

    def _fit_steps(self, evidence: Evidence) -> None:
        outcome, logs = self._outcome, [*evidence.step_logs]
        if self._given.workload.model:
            written = as_written(self._request.source, {})["workload"]
            take_stated_keys(logs, written, self._load, outcome)
        job, findings = self._load().workload, len(outcome.findings)
        profiles.check_calls(evidence.profiles, job, outcome)
        profiles.check_ranks(evidence.profiles, job, outcome)
        if len(outcome.findings) == findings:
            profiles.fit_overlap(evidence.profiles, job, outcome)
            # The profiler slows the steps that it records, so any others go first.
            logs = logs or profiles.steps_of(evidence.profiles, outcome)
        if logs:
            self._steps = StepFit(logs, self._load())
            runs = HealthyRuns(self._load, self._progress.advance)
            require_room(runs.load({}))
            self._progress.begin("Fitting compute time and jitter", ROUNDS * runs.count)
            self._steps.fit(runs)
            outcome.keys |= self._steps.outcome.keys
            if (
                self._steps.outcome.keys
                and self._collectives
                and self._collectives.outcome.findings
            ):
                outcome.notes.append(
                    "Compute was fitted on a healthy network, so it takes the blame for any time "
                    "that the findings above cost. Calibrate again once they are settled."
                )

    def _curves(self, draft: Path) -> tuple[list[Curve], list[Curve]]:
        """Those of collectives and those of steps, from the file as it was written."""
        tick, collectives, steps = self._progress.advance, [], []
        if fit := self._collectives:
            self._progress.begin("Simulating every size", sum(len(s.times_s) for s in fit.series))
            collectives = fit.curves(load(draft, HEALTHY))
        if self._steps:
            written = HealthyRuns(partial(load, draft), tick)
            self._progress.begin("Simulating the job", 2 * written.count)
            before = HealthyRuns(partial(load, self._request.source), tick)
            steps = self._steps.curves(written, before)
        return collectives, steps

    def _record(
        self, written: Scenario, collectives: list[Curve], steps: list[Curve]
    ) -> Calibration:
        """What earlier tests of collectives gave stands if only the steps or the job are new."""
        fit, earlier = self._collectives, self._earlier
        error = mean_error([each for curve in collectives for each in curve.errors])
        without_rules = mean_error(fit.errors_without_rules()) if fit else None
        unexplained = len(self._outcome.findings)
        is_same = set(status_of(self._given).changed) <= {"the job"}
        if is_same and not (fit and (fit.series or fit.outcome.keys)):
            error, without_rules = earlier.collectives_error, earlier.without_rules_error
            unexplained += earlier.unexplained * (error is not None)
        if earlier.step_error is not None and not steps:
            self._outcome.notes.append(
                "The earlier error of steps was dropped. Give the step times too, to fit them anew."
            )
        return Calibration(
            collectives_error=error,
            without_rules_error=without_rules,
            step_error=mean_error([each for curve in steps for each in curve.errors]),
            unexplained=unexplained,
            fitted=self._fitted(),
            digests=digests_of(written, self._fitted()),
        )

    def run(self, evidence: Evidence, draft: Path) -> tuple[str, Calibrated]:
        request, outcome = self._request, self._outcome
        outcome.notes += [*evidence.notes, *notes_of(evidence.left_out)]
        if evidence.sweeps or (evidence.nccl_logs and self._given.workload.library == "nccl"):
            self._fit_collectives(evidence)
        elif evidence.nccl_logs:
            outcome.notes.append("NCCL's log was not used, since the library is not nccl.")
        self._fit_steps(evidence)
        text = scenario_text(request.source, outcome.keys, request.out.parent)
        draft.write_text(text + record_text(Calibration(fitted=self._fitted())), encoding="utf-8")
        collectives, steps = self._curves(draft)
        for part in (self._collectives, self._steps):
            if part:
                outcome.findings += part.outcome.findings
                outcome.notes += part.outcome.notes
        text += record_text(self._record(load(draft), collectives, steps))
        draft.write_text(text, encoding="utf-8")
        return text, Calibrated(
            name=self._given.name,
            fitted={key: each for key, each in outcome.keys.items() if each.value is not None},
            curves=[*collectives, *steps],
            findings=outcome.findings,
            notes=list(dict.fromkeys(outcome.notes)),
            status=status_of(load(draft)),
            scenario=request.out,
            page=request.page,
        )


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error) from None


def calibrate(request: CalibrationRequest, progress: StageProgress) -> Calibrated:
    request.check()
    calibrator, evidence = _Calibrator(request, progress), read_files(request.files)
    with _writing(request.out):
        request.out.parent.mkdir(parents=True, exist_ok=True)
        # The draft lies beside the result, so that the paths in it lead to the same files.
        draft = NamedTemporaryFile(dir=request.out.parent, prefix=".", suffix=".yaml")  # noqa: SIM115
    with draft:
        text, answer = calibrator.run(evidence, Path(draft.name))
    for path, content in ((request.page, render(answer)), (request.out, text)):
        with _writing(path), replacing(path) as new:
            new.write_text(content, encoding="utf-8")
    return answer
