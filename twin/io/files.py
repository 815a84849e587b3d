"""Opens the files that users bring: packed or not, and within the limits."""

import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from twin.errors import ScenarioError
from twin.io import limits
from twin.io.text import encoding_of
from twin.units import format_size

_CHUNK_BYTES = 2**20
_HEAD_CHARACTERS = 2**16
_ENCODING_SAMPLE_BYTES = 2**24
_ALWAYS_UNPACKED_BYTES = 32 * 10**6
_UNREAD = {
    b"BZh": "is packed with bzip2; unpack it, or use gzip",
    b"\xfd7zXZ": "is packed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "is packed with zstd; unpack it, or use gzip",
    b"\xd0\xcf\x11\xe0": "is an old or protected workbook; save it as .xlsx or CSV",
}


def clean(text: str) -> str:
    """Removes the NULs that a crash leaves, a terminal's colours and a web page's spaces."""
    if "\0" in text or "\x1b" in text:
        text = re.sub(r"\0+|\x1b\[[0-9;]*[mK]", "", text)
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\ufeff", "")


class Source:
    """A file or a folder that a refusal can name."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def refusal(self, reason: str, line: int | None = None) -> ScenarioError:
        return ScenarioError(f"{self.path}:{line}: {reason}" if line else f"{self.path}: {reason}")


class InputFile(Source):
    """A file that has been measured against the limits, and can be read any number of times."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            if path.exists() and not path.is_file():
                raise self.refusal("is a folder or a pipe; name the files themselves")
            with path.open("rb") as stream:
                self._packed = stream.read(2) == b"\x1f\x8b"
            self.size_bytes = self._measure(path.stat().st_size)
            with self.open() as stream:
                self._first_bytes = stream.read(512)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.refusal(f"is a damaged gzip file: {error}") from None
        except OSError as error:
            raise self.refusal(f"cannot be read: {error.strerror}") from None
        for mark, reason in _UNREAD.items():
            if self._first_bytes.startswith(mark):
                raise self.refusal(reason)
        if self._first_bytes[257:262] == b"ustar":
            raise self.refusal("is a tar archive; unpack it, and name the files")

    @property
    def is_workbook(self) -> bool:
        return self._first_bytes.startswith(b"PK\x03\x04")

    def open(self) -> io.BufferedReader | gzip.GzipFile:
        return gzip.open(self.path) if self._packed else self.path.open("rb")

    @cached_property
    def _encoding(self) -> str:
        with self.open() as stream:
            return encoding_of(stream.read(_ENCODING_SAMPLE_BYTES))

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open(), self._encoding, errors="replace")

    @cached_property
    def head(self) -> str:
        """Enough of the text to tell its format."""
        with self._text() as text:
            pieces = iter(partial(text.read, _HEAD_CHARACTERS), "")
            first = next(filter(None, (piece.lstrip("\0\ufeff") for piece in pieces)), "")
            return first + text.read(_HEAD_CHARACTERS - len(first))

    def lines(self) -> Iterator[str]:
        """The file's cleaned lines, with their line ends."""
        most, number, line = limits.LINE_CHARACTERS, 1, ""
        with self._text() as text:
            for piece in iter(partial(text.readline, most + 1), ""):
                # A log that was truncated under its writer starts with a hole of any length.
                line += piece.strip("\0")
                if len(line) > most:
                    raise self.refusal(f"is longer than the limit of {most:,} characters", number)
                if piece[-1] == "\n":
                    yield clean(line)
                    number, line = number + 1, ""
        if line:
            yield clean(line)

    def text(self) -> str:
        """The whole text, which may be one line of any length."""
        self.check_size(self.size_bytes, limits.WHOLE_FILE_BYTES)
        with self._text() as text:
            return clean(text.read())

    def json(
        self, compact: Callable[[dict[str, Any]], Any] | None = None, limit_bytes: int | None = None
    ) -> Any:
        """Parses the file. `compact` replaces each object as soon as it has been read."""
        self.check_size(self.size_bytes, limit_bytes or limits.WHOLE_FILE_BYTES)
        with self.parsing_json(), self._text() as text:
            return json.load(text, object_hook=compact)

    @contextmanager
    def parsing_json(self) -> Iterator[None]:
        try:
            yield
        except json.JSONDecodeError as error:
            raise self.refusal(f"is not valid JSON: {error.msg}", error.lineno) from None
        except ScenarioError:
            raise
        except (RecursionError, ValueError):
            raise self.refusal("nests too deeply, or holds an endless number") from None

    def check_size(self, size_bytes: int, limit_bytes: int) -> None:
        if size_bytes > limit_bytes:
            raise self.refusal(
                f"holds more than the limit of {format_size(limit_bytes)}; "
                "cut it down to the hours or the lines that matter"
            )

    def _measure(self, stored_bytes: int) -> int:
        self.check_size(stored_bytes, limits.FILE_BYTES)
        size_bytes = lines = 0
        with self.path.open("rb") as stored:
            stream = gzip.GzipFile(fileobj=stored) if self._packed else stored
            while chunk := stream.read(_CHUNK_BYTES):
                size_bytes += len(chunk)
                lines += chunk.count(b"\n") or chunk.count(b"\r")
                self.check_size(size_bytes, limits.FILE_BYTES)
                if size_bytes > max(_ALWAYS_UNPACKED_BYTES, limits.PACKING_RATIO * stored.tell()):
                    raise self.refusal(
                        f"unpacks to over {limits.PACKING_RATIO} times its size, which is the limit"
                    )
                if lines > limits.LINES:
                    raise self.refusal(f"has more than the limit of {limits.LINES:,} lines")
        return size_bytes
