import json

import pytest


@pytest.fixture
def calibrate(twin_command):
    def run(*arguments, out="new.yaml"):
        result = twin_command("calibrate", *arguments, "-o", out, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run
