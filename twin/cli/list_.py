"""`twin list`: its argument, and what it prints."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from twin.cli.common import plain_errors
from twin.io.terminal import Terminal

if TYPE_CHECKING:
    from workloads.training.gpus import Gpu


class Listing(StrEnum):
    SCENARIOS = "scenarios"
    MODELS = "models"
    HARDWARE = "hardware"
    SYSTEMS = "systems"


def list_(
    what: Annotated[
        Listing,
        typer.Argument(metavar="WHAT", help="One of scenarios, models, hardware and systems."),
    ] = Listing.SCENARIOS,
) -> None:
    """List the shipped scenarios, models, hardware presets or systems."""
    with plain_errors():
        {
            Listing.SCENARIOS: _show_scenarios,
            Listing.MODELS: _show_models,
            Listing.HARDWARE: _show_hardware,
            Listing.SYSTEMS: _show_systems,
        }[what](Terminal())


def _show_scenarios(terminal: Terminal) -> None:
    from twin.scenario import first_comment, shipped

    terminal.columns({name: first_comment(path) for name, path in shipped().items()})


def _show_models(terminal: Terminal) -> None:
    from twin.telemetry.wording import describe_model
    from workloads.training.presets import MODELS

    terminal.say("Models, for workload.model, which also takes a Hugging Face config.json", "bold")
    terminal.columns({name: describe_model(model) for name, model in MODELS.items()})


def _show_hardware(terminal: Terminal) -> None:
    from twin.scenario.fabric.hardware import NICS, SWITCHES
    from workloads.training.gpus import GPUS

    terminal.say("NICs, for fabric.nic", "bold")
    terminal.columns({name: model.describe() for name, model in NICS.items()})
    terminal.say("\nSwitches, for fabric.switch", "bold")
    terminal.columns({name: model.describe() for name, model in SWITCHES.items()})
    terminal.say("\nGPUs, for workload.gpu", "bold")
    terminal.columns({name: _describe_gpu(gpu) for name, gpu in GPUS.items()})


def _show_systems(terminal: Terminal) -> None:
    from twin.scenario.fabric.systems import SYSTEMS

    terminal.say("Systems, for fabric.system", "bold")
    terminal.columns({name: system.describe() for name, system in SYSTEMS.items()})


def _describe_gpu(gpu: "Gpu") -> str:
    peaks = ", ".join(f"{peak:,.0f} {precision}" for precision, peak in gpu.peak_tflops.items())
    node = f"{gpu.nvlink_gb_per_s} GB/s in a node of {gpu.per_node}"
    return f"{gpu.title}: TFLOP/s {peaks}; {node}"
