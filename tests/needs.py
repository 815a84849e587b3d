"""What some tests need from the machine. Missing, it skips them, or fails them under CI=true."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    """The path of an installed program."""
    return shutil.which(name) or missing(f"{name} is not installed")


def sample(relative):
    """The path of an outside sample file, kept beside the repository."""
    path = ROOT.parent / "shared" / "data" / relative
    return path if path.exists() else missing(f"the sample {relative} is not beside the repository")
