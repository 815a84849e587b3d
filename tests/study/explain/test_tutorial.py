import re
import shlex
import shutil

from tests.needs import ROOT


def test_its_commands_print_what_it_says(twin_command):
    """All but the block that needs Docker. An output block may leave lines out."""
    shutil.copytree(ROOT / "examples", "examples")
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    printed = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "text":
            last = [*printed.values()][-1]
            assert without_figures(block) <= without_figures(last)
        elif "docker" not in block:
            program, *words = shlex.split(block)
            result = twin_command(*words, *["--no-metrics"] * (words[0] == "run"))
            assert (program, result.exit_code) == ("twin", 0), result.output
            printed[words[0]] = result.stdout
    assert list(printed) == ["check", "calibrate", "import", "run", "explain", "whatif", "backfill"]
    assert "Found 7 faults" in printed["import"]
    assert "worst fault was pl1-leaf3:Ethernet5" in printed["explain"]
    assert "--target 'pl0-leaf1:Ethernet49/2" in printed["explain"]  # It flapped, and is up.


def without_figures(text):
    return {re.sub(r"[\d.\s]+", " ", line) for line in text.splitlines()}
