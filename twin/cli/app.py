"""The commands. Each imports what it needs, so that `--help` does not wait."""

import atexit
import gc
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from twin.cli.backfill import backfill
from twin.cli.calibrate import calibrate
from twin.cli.check import check
from twin.cli.common import Exit, with_plugins
from twin.cli.compare import compare
from twin.cli.dissector import dissector
from twin.cli.explain import explain
from twin.cli.goodput import goodput
from twin.cli.import_ import import_
from twin.cli.inject import inject
from twin.cli.list_ import list_
from twin.cli.risk import risk
from twin.cli.run import run
from twin.cli.schema import schema
from twin.cli.search import search
from twin.cli.sweep import sweep
from twin.cli.trace import trace
from twin.cli.triage import triage
from twin.cli.validate import validate
from twin.cli.whatif import whatif
from twin.cli.zoom import zoom
from twin.io.terminal import Terminal, outlive_readers, stdout_failure

_OBJECTS_PER_COLLECTION = 50_000
"""At Python's 700, collecting takes a tenth of the time that imports do."""

# Without rich's boxes, a usage error is a plain line that keeps a long path whole.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def run_command() -> None:
    outlive_readers()
    # Nothing here gains from BLAS's threads, which spin on every core as NumPy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)  # Python would search every module for cycles on its way out.
    try:
        app(prog_name="twin")
    except SystemExit as ending:
        if failure := stdout_failure():
            print(f"twin: {failure}", file=sys.stderr)
            if ending.code in (0, Exit.JOB_FAILED):
                sys.exit(Exit.TWIN_FAILED)
        raise


def _show_version(asked: bool) -> None:
    if asked:
        Terminal().say(f"twin {version('mrc-twin')}")
        raise typer.Exit


@app.callback()
def _twin(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A packet-level digital twin of an AI training cluster. Try `twin run t1-reboot`."""


_STUDIES = (explain, triage, whatif, risk, sweep, compare, search, goodput)
_TOOLS = (check, trace, dissector, validate, list_, schema)
_WITH_PLUGINS = (run, zoom, import_, calibrate, *_STUDIES, check, trace)
for _command in (run, inject, zoom, backfill, import_, calibrate, *_STUDIES, *_TOOLS):
    # Without a short_help, the list of commands would cut each description at the line's end.
    app.command(_command.__name__.removesuffix("_"), short_help=_command.__doc__)(
        with_plugins(_command) if _command in _WITH_PLUGINS else _command
    )
