"""The header of a GGUF file. The `gguf` package builds an array for every vocabulary entry, which takes seconds."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import HarnessError

_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_FILE_TYPES = {0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 32: "bf16", 38: "mxfp4"} | dict(
    enumerate(
        "q8_0 q5_0 q5_1 q2_k q3_k_s q3_k_m q3_k_l q4_k_s q4_k_m q5_k_s q5_k_m q6_k iq2_xxs iq2_xs q2_k_s "  # noqa: SIM905
        "iq3_xs iq3_xxs iq1_s iq4_nl iq3_s iq3_m iq2_s iq2_m iq4_xs iq1_m".split(),
        start=7,
    )
)


@dataclass
class Header:
    metadata: dict[str, Any]
    tensor_bytes: dict[str, int]

    @property
    def precision(self) -> str | None:
        return _FILE_TYPES.get(self.metadata.get("general.file_type", -1))


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Reader(data).header()
    except OSError as error:
        raise HarnessError(f"cannot read {path}: {error.strerror}") from None
    except (struct.error, KeyError, ValueError, TypeError, ArithmeticError, RecursionError):
        raise HarnessError(f"{path} is cut short, or is not a little-endian GGUF file of version 2 or 3") from None


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.at = 0

    def header(self) -> Header:
        magic, version, tensors, entries = self.take("4sIQQ")
        if magic != b"GGUF" or version not in (2, 3):
            raise ValueError
        metadata = {self.string(): self.value(*self.take("I")) for _ in range(entries)}
        starts = {}
        for _ in range(tensors):
            name = self.string()
            (rank,) = self.take("I")
            starts[name] = self.take(f"{rank}QIQ")[-1]
        # A tensor ends where the next begins, which spares a table of every quantisation's block size.
        size = len(self.data) - self.at - -self.at % metadata.get("general.alignment", 32)
        names = sorted(starts, key=starts.__getitem__)
        ends = [*(starts[name] for name in names[1:]), size]
        sizes = {name: end - starts[name] for name, end in zip(names, ends, strict=False)}
        if any(count <= 0 for count in sizes.values()):
            raise ValueError
        return Header(metadata, sizes)

    def take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self.data, self.at)
        self.at += struct.calcsize(f"<{layout}")
        return values

    def string(self) -> str:
        (length,) = self.take("Q")
        self.at += length
        return self.data[self.at - length : self.at].decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.take(_SCALARS[kind])[0]
        item, count = self.take("IQ")
        if item in _SCALARS:
            return list(self.take(f"{count}{_SCALARS[item]}"))
        return [self.value(item) for _ in range(count)]
