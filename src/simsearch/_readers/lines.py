"""The lines of a text file, whatever its encoding, line ends and compression."""

import codecs
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

from .._errors import FormatError

Line: TypeAlias = tuple[int, str]  # its number, from 1, and its text without the line end


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(start) >= 4 and all(start[::2]) and not any(start[1::2]):
        return "utf-16-le"
    return "utf-8"


def _repaired(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:  # not UTF-8, so most likely what Windows saves as "ANSI"
        text = text.encode(errors="surrogateescape").decode("cp1252", errors="replace")
    return text.lstrip("\ufeff")  # on any line, since files get joined


def _numbered(file: IO[bytes] | gzip.GzipFile) -> Iterator[Line]:
    number = 0
    try:
        encoding = _encoding(file.read(8))
        file.seek(0)
        errors = "surrogateescape" if encoding == "utf-8" else "strict"
        source: Any = file
        with io.TextIOWrapper(source, encoding, errors) as decoded:
            for number, text in enumerate(decoded, 1):
                if "\0" in text:
                    raise FormatError(
                        f"line {number} is not text, and the file is in no binary format that is read: .npy, .npz, "
                        "safetensors, Parquet, HDF5, .fvecs, .fbin and their families, or a flat FAISS index"
                    )
                yield number, (text if text.isascii() else _repaired(text)).rstrip("\n\x1a")
    except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"the file is truncated or damaged after line {number} ({error})") from None


@contextlib.contextmanager
def open_lines(path: str) -> Iterator[Iterator[Line]]:
    with open(path, "rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        lines = _numbered(gzip.GzipFile(fileobj=file) if compressed else file)
        yield lines
