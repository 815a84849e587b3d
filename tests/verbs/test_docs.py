import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "verbs.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_examples_run_and_print_what_the_page_shows():
    printed = subprocess.check_output([sys.executable, "-c", "".join(blocks("python"))], text=True)
    assert [printed] == blocks("text")
