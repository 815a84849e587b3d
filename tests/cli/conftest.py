import pytest
from typer.testing import CliRunner

from twin.cli.app import app


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Keeps ./runs out of the repository, and colour codes out of the output."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def twin_command():
    """The command, in this process: a new one would have to load the kernels again."""
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
