"""The `calibration` section: which keys were fitted to measurements, and how well."""

from typing import Annotated

from twin.scenario.model import SettingsModel
from twin.scenario.notation import Notation, Reading, integer, shown, text
from twin.scenario.workload.library import LibraryKeys
from twin.units import split_quantity


def _read_texts(value: object, reading: Reading | None) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"must be a list, not {shown(value)}")
    return tuple(text().read(each, reading) for each in value)


def _read_error(value: object, reading: Reading | None) -> float:
    if isinstance(value, float) and reading is None:
        return value
    parts = split_quantity(str(value))
    if parts is None or parts[1] != "%" or not 0 <= parts[0] < 10**12:
        raise ValueError(f"must be a percentage like 3.5%, not {shown(value)}")
    return round(float(parts[0] / 100), 3)


_TEXTS = Notation(_read_texts, {"type": "array", "items": text().schema}, list)
_ERROR = Notation(_read_error, {"type": "string", "pattern": "%$"}, lambda share: f"{share:.1%}")


class Calibration(SettingsModel):
    """What `twin calibrate` found. It changes no result: answers quote it, and say if it is out of
    date."""

    collectives_error: Annotated[float | None, _ERROR] = None
    """The mean error on the sizes of collectives that were held out of the fit."""
    without_rules_error: Annotated[float | None, _ERROR] = None
    """The same without the fitted rules of `tuning`, which hold only for the tested groups."""
    step_error: Annotated[float | None, _ERROR] = None
    """The error of the mean step, on the steps that were held out."""
    unexplained: Annotated[int, integer(0, 10**9)] = 0
    """How many findings say that measurements fit no healthy cluster."""
    fitted: Annotated[tuple[str, ...], _TEXTS] = ()
    """The keys that were set. NCCL's among them also hold for `other_jobs`, and may stay beside a
    job that does not use them."""
    digests: Annotated[tuple[str, ...], _TEXTS] = ()
    """Of those keys' values, of the rest of the job, and of the cluster, as they were then."""

    @property
    def found_anything(self) -> bool:
        return bool(self.fitted) or (self.collectives_error, self.step_error) != (None, None)

    def of_library(self, job: LibraryKeys) -> dict[str, object]:
        """The job's attributes that were fitted and describe NCCL on this cluster."""
        return {
            name: getattr(job, name)
            for name, field in LibraryKeys.model_fields.items()
            if f"workload.{field.alias}" in self.fitted and job.given(name)
        }
