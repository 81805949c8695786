"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import json
import os
from pathlib import Path
from typing import Any

from ._errors import HarnessError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike) -> str:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from None
    # Windows shells redirect output as UTF-16, and Notepad adds a byte order mark to UTF-8.
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise HarnessError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise HarnessError(f"{path}, line {error.lineno}: not JSON ({error.msg})") from None


def check_writable(path: PathLike) -> None:
    """Called before a run, so that a mistyped output path does not cost the measurement."""
    target = Path(path)
    if target.is_dir():
        raise HarnessError(f"cannot write {path}: it is a folder")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HarnessError(f"cannot write {path}: {error.strerror}") from None
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise HarnessError(f"cannot write {path}: permission denied")


def write_text(path: PathLike, text: str) -> None:
    check_writable(path)
    data = text.encode(errors="replace")
    if Path(path).exists() and not Path(path).is_file():
        try:
            Path(path).write_bytes(data)  # a device or a pipe must not be replaced
        except OSError as error:
            raise HarnessError(f"cannot write {path}: {error.strerror}") from None
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise HarnessError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: PathLike, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")
