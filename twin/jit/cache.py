"""Where compiled kernels are kept.

numba notices an edit only to the file of the function that it caches. So each entry point gets a
folder named after the sources of its module and of every twin module that this one imports.
"""

import hashlib
import os
import re
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core.caching import IndexDataCacheFile

_IMPORT = re.compile(r"^from (twin[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _source(module: str) -> str:
    return Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")


def _imported(module: str, found: set[str]) -> set[str]:
    found.add(module)
    for package, names in _IMPORT.findall(_source(module)):
        for other in (package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))):
            if other in sys.modules and other not in found:
                _imported(other, found)
    return found


@cache
def _root() -> Path:
    root = Path(os.environ.get("TWIN_CACHE_DIR") or platformdirs.user_cache_dir("mrc-twin"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        raise OSError(
            f"cannot keep compiled kernels in {root} ({error.strerror}); "
            "set TWIN_CACHE_DIR to a folder that you can write"
        ) from None
    return root


@cache
def _folder(module: str) -> Path:
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for name in sorted(_imported(module, set())):
        digest.update(_source(name).encode())
    return _root() / digest.hexdigest()[:16]


def enable(dispatcher: Any) -> None:
    """The folder's name already says all, so neither a source's path nor its age is looked at."""
    folder, before = _folder(dispatcher.py_func.__module__), numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = before
    held = dispatcher._cache
    held._cache_path = str(folder)
    held._cache_file = IndexDataCacheFile(str(folder), held._impl.filename_base, source_stamp=0)


def holds(dispatcher: Any) -> bool:
    return any(Path(dispatcher.stats.cache_path).glob(f"*.{dispatcher.__name__}-*.nbi"))
