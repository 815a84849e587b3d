"""Where compiled kernels are kept.

numba notices an edit only to the file of the function that it caches. So each entry point gets a
folder named after the sources of its module and of every module of ours that this one imports.
"""

import ast
import hashlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import IndexDataCacheFile

_OWN_PACKAGES = ("twin", "workloads")
_DEFINITION = re.compile(rb"^(?:def |class |@)", re.MULTILINE)
_MAY_IMPORT = re.compile(rb"^(?:from|import|if|try|with|for|while|match)\b", re.MULTILINE)


@cache
def _source(module: str) -> bytes:
    file = getattr(sys.modules[module], "__file__", None)  # a namespace package has none
    return Path(file).read_bytes() if file else b""


def _names_imported(node: ast.AST, package: str) -> Iterator[str]:
    """No kernel can see what a function imports, or what only the type checker does."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        for other in node.orelse:
            yield from _names_imported(other, package)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = resolve_name("." * node.level + (node.module or ""), package)
        yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
    elif not isinstance(node, ast.FunctionDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _names_imported(child, package)


def _opening(source: bytes) -> bytes:
    """All before the first definition, unless imports may follow. Parsing every line is slow."""
    first = _DEFINITION.search(source)
    return (
        source if not first or _MAY_IMPORT.search(source, first.end()) else source[: first.start()]
    )


@cache
def _imports(module: str) -> list[str]:
    source = _source(module)
    if module.partition(".")[0] in _OWN_PACKAGES:
        source = _opening(source)
    return list(_names_imported(ast.parse(source), sys.modules[module].__package__ or ""))


@cache
def key(*roots: str) -> str:
    """A hash of all that can change the machine code of an entry point, given its module and
    those of its bindings."""
    packages = {*_OWN_PACKAGES, *(root.partition(".")[0] for root in roots)}
    modules = list(dict.fromkeys(roots))
    for each in modules:  # it grows as modules name their imports
        for name in _imports(each):
            if name.partition(".")[0] in packages and name in sys.modules and name not in modules:
                modules.append(name)
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for name in (*roots[1:], *sorted(modules)):  # the same modules may be bound in another way
        digest.update(_source(name))
    return digest.hexdigest()[:16]


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _private_root() -> Path | None:
    """A folder among the temporary files. Cached kernels are code, so it must be this user's."""
    try:
        root = Path(tempfile.gettempdir(), f"mrc-twin-kernels-{os.getuid()}")
        root.mkdir(mode=0o700, exist_ok=True)
        found = root.lstat()
    except OSError:
        return None
    is_private = found.st_uid == os.getuid() and not found.st_mode & 0o077
    return root if is_private and stat.S_ISDIR(found.st_mode) else None


def _holds(folder: Path, dispatcher: Any) -> bool:
    return any(folder.glob(f"*.{dispatcher.__name__}-*.nbi"))


class _ReadOnlyIndex(IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: Any, data: Any) -> None:
        pass


def enable(dispatcher: Any, name: str) -> None:
    """Cache an entry point under its `key`, in the user's cache folder.

    One that cannot be written still gives what it holds, and the rest goes to `_private_root`. The
    folder's name already says all, so neither a source's path nor its age is looked at.
    """
    root = Path(os.environ.get("TWIN_CACHE_DIR") or platformdirs.user_cache_dir("mrc-twin"))
    folder = writable = root / name
    if not _is_writable(folder):
        private = _private_root()
        if private is None or not _is_writable(writable := private / name):
            return
        if not (os.access(folder, os.R_OK | os.X_OK) and _holds(folder, dispatcher)):
            folder = writable
    before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(writable)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = before
    held, index = dispatcher._cache, IndexDataCacheFile if folder == writable else _ReadOnlyIndex
    held._cache_path = str(folder)
    # numba would first import all that it can compile, SciPy too, of which loading needs nothing.
    held.load_overload = held._load_overload
    held._cache_file = index(str(folder), held._impl.filename_base, source_stamp=0)


def holds(dispatcher: Any) -> bool:
    folder = dispatcher.stats.cache_path
    return folder is not None and _holds(Path(folder), dispatcher)
