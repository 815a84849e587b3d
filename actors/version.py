"""Which version of the code a machine has."""

import hashlib
import importlib.util
from collections.abc import Callable
from pathlib import Path

_PACKAGES = ("actors", "twin", "workloads")


def source_hasher() -> Callable[[], str | None]:
    """A function that hashes the installed sources, or gives None where some are missing.

    It is nested so that it is pickled whole: it must run on a node that lacks this module.
    """

    def hash_sources() -> str | None:
        digest = hashlib.sha256()
        for package in _PACKAGES:
            spec = importlib.util.find_spec(package)
            if spec is None or spec.origin is None:
                return None
            folder = Path(spec.origin).parent
            for path in sorted(folder.rglob("*.py")):
                digest.update(f"{package}/{path.relative_to(folder).as_posix()}\0".encode())
                digest.update(hashlib.sha256(path.read_bytes()).digest())
        return digest.hexdigest()[:12]

    return hash_sources
