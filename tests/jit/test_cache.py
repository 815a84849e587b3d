"""The cache of compiled kernels, as a new process finds it."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.needs import ROOT
from twin.jit import cache

CALLEE = """
from twin.jit import kernel
from toy.constants import STEP

@kernel
def advance(number: int) -> int:
    return number + STEP
"""
CALLER = """
from twin.jit import entry
{imports}

@entry
def run(number: int) -> int:
    return {call}(number)
"""
PROGRAM = "from toy.caller import run; print(run.is_cached(), run(1))"
# The tests run as root too, whom no permission stops.
READ_ONLY = """
import tempfile
allowed = tempfile.TemporaryFile
def refusing(dir):
    if "/cache/" in str(dir):
        raise OSError(30, "Read-only file system")
    return allowed(dir=dir)
tempfile.TemporaryFile = refusing
"""


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "tmp").mkdir()
    (package := tmp_path / "toy").mkdir()
    (package / "__init__.py").touch()
    (package / "constants.py").write_text("STEP = 1\n")
    (package / "callee.py").write_text(CALLEE)
    caller = CALLER.format(imports="from toy.callee import advance", call="advance")
    (package / "caller.py").write_text(caller)
    return package


def output(toy, before="", cache_dir="cache"):
    environment = os.environ | {
        "PYTHONPATH": f"{toy.parent}:{ROOT}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "TWIN_CACHE_DIR": str(toy.parent / cache_dir),
        "TMPDIR": str(toy.parent / "tmp"),
    }
    command = [sys.executable, "-c", before + PROGRAM]
    return subprocess.check_output(command, env=environment, text=True).strip()


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_kernel_is_compiled_once_and_again_after_an_edit_to_its_callee(toy):
    assert [output(toy), output(toy)] == ["False 2", "True 2"]
    edit(toy / "callee.py", "+ STEP", "+ 10 * STEP")
    assert output(toy) == "False 11"


@pytest.fixture
def key_of(toy, monkeypatch):
    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]
        for function in (cache.key, cache._imports, cache._source):
            function.cache_clear()

    def key_of(module):
        forget()
        __import__("toy.callee")
        __import__(module)
        return cache.key(module)

    monkeypatch.syspath_prepend(toy.parent)
    yield key_of
    forget()


@pytest.mark.parametrize(
    "imports",
    [
        "import toy.callee",
        "import os, toy.callee as other",
        "from toy import callee",
        "from toy.callee import (\n    advance,  # (the callee)\n)",
        "from . import callee",
        "from .callee import advance",
        "if True:\n    from toy.callee import advance",
    ],
)
def test_the_key_follows_an_import_however_it_is_spelled(toy, key_of, imports):
    (toy / "user.py").write_text(imports + "\n")
    first = key_of("toy.user")
    edit(toy / "caller.py", "run", "walk")
    assert key_of("toy.user") == first
    edit(toy / "constants.py", "1", "22")
    assert key_of("toy.user") != first


def test_the_key_leaves_out_what_only_the_type_checker_imports(toy, key_of):
    imports = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import toy.callee\n"
    (toy / "user.py").write_text(imports)
    first = key_of("toy.user")
    edit(toy / "constants.py", "1", "22")
    assert key_of("toy.user") == first


def test_a_read_only_cache_is_read_and_what_it_lacks_is_kept_elsewhere(toy):
    output(toy)
    assert output(toy, READ_ONLY) == "True 2"
    held = set((toy.parent / "cache").rglob("*.nb?"))
    edit(toy / "constants.py", "1", "5")
    assert [output(toy, READ_ONLY), output(toy, READ_ONLY)] == ["False 6", "True 6"]
    assert set((toy.parent / "cache").rglob("*.nb?")) == held


def test_no_code_is_kept_where_others_could_change_it(toy):
    shared = toy.parent / "tmp" / f"mrc-twin-kernels-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    assert output(toy, cache_dir="toy/callee.py/impossible") == "False 2"
    assert list(shared.iterdir()) == []


HOOKED = {
    "hooks": "@hook\ndef advance(number: int) -> int:\n    return number",
    "doubling": "@apart\ndef advance(number: int) -> int:\n    return 2 * number",
    "mistyped": "@apart\ndef advance(number: float) -> int:\n    return 0",
    "caller": "from toy import hooks\n"
    "@unbound_entry\ndef run(number: int) -> int:\n    return hooks.advance(number)",
}
BOUND = """
from toy import callee, caller, doubling, hooks, mistyped
entries = [caller.run.bind(each) for each in ({})]
print([entry.is_cached() for entry in entries], [entry(5) for entry in entries])
raise SystemExit
"""


@pytest.fixture
def hooked(toy):
    for name, text in HOOKED.items():
        (toy / f"{name}.py").write_text(f"from twin.jit import apart, hook, unbound_entry\n{text}")
    return toy


def test_each_binding_of_a_hook_is_compiled_and_cached_apart(hooked):
    assert output(hooked, BOUND.format("{hooks: callee},")) == "[False] [6]"
    assert output(hooked, BOUND.format("{hooks: doubling},")) == "[False] [10]"
    every = BOUND.format("{hooks: callee}, {hooks: doubling}, {}")
    assert output(hooked, every) == "[True, True, False] [6, 10, 5]"
    edit(hooked / "constants.py", "1", "3")
    assert output(hooked, every) == "[False, True, True] [8, 10, 5]"


def test_a_kernel_with_other_types_than_its_hook_is_refused(hooked, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        output(hooked, BOUND.format("{hooks: mistyped},"))
    assert (
        "toy.mistyped needs a kernel with the types of toy.hooks.advance" in capfd.readouterr().err
    )


def test_no_import_of_our_modules_lies_beyond_the_part_that_is_parsed():
    late = [b"def f(): ...\nimport a\n", b"class C: ...\ntry:\n    import a\nfinally: ...\n"]
    ours = [path.read_bytes() for path in Path(cache.__file__).parents[1].rglob("*.py")]
    for source in late + ours:
        whole, opening = (
            [*cache._names_imported(ast.parse(text), "twin")]
            for text in (source, cache._opening(source))
        )
        assert opening == whole
