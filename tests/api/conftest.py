from tests.cli.conftest import elsewhere, twin_command
from tests.study.conftest import small

__all__ = ["elsewhere", "small", "twin_command"]
