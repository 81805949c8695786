"""Tells a file's format from its first bytes and its suffix."""

import os
import re
import stat

from .._errors import FormatError
from .contents import Request
from .lines import decoded_blocks
from .packing import first_block, packer_of
from .word2vec import is_binary

# By the name of its reader's module: what it is called, and its suffixes.
FORMATS = {
    "npy": ("NumPy", ".npy"),
    "npz": ("NumPy archive", ".npz"),
    "safetensors": ("safetensors", ".safetensors"),
    "arrow": ("Parquet or Arrow", ".parquet .pq .arrow .feather .ipc"),
    "hdf5": ("HDF5", ".hdf5 .h5 .hdf"),
    "torch": ("torch.save", ".pt .pth"),
    "vecs": ("TEXMEX", ".fvecs .ivecs .bvecs"),
    "bins": ("big-ann-benchmarks", ".fbin .f16bin .u8bin .i8bin .ibin"),
    "faiss": ("FAISS flat index", ".faiss .index"),
    "word2vec": ("word2vec binary", ""),  # its suffixes are also the text form's
    "json": ("JSON", ".jsonl .ndjson .json"),
    "text": ("text", ".csv .tsv .txt .vec .w2v .bin"),
}
BY_SUFFIX = {suffix: reader for reader, (_, suffixes) in FORMATS.items() for suffix in suffixes.split()}
_BY_MAGIC = {
    rb"\x93NUMPY": "npy",
    rb"PK\x03\x04.{26}[^/]*/data\.pkl|\x80\x02\x8a\x0al\xfc\x9cF": "torch",
    rb"PK\x03\x04": "npz",
    rb"PAR1\x15|ARROW1\0\0|\xff\xff\xff\xff": "arrow",
    rb"\x89HDF\r\n\x1a\n": "hdf5",
    rb"I[A-Za-z0-9]{3}..\0\0": "faiss",
}
_SAVED_INDEX = rb"\x89SIMSRCH"
_NOT_READ = {
    _SAVED_INDEX: "this is a saved index; open it with simsearch.Index.load",
    rb"version https://": "this is a Git LFS pointer; fetch the file itself with `git lfs pull`",
    rb"\Z": "the file is empty",
}
_NOT_TEXT = {
    rb"\x80[\x02-\x05]": "this is a pickle, which is unsafe to load; save the vectors with np.save",
    rb"\x28\xb5\x2f\xfd": "this is compressed with Zstandard; unpack it with `unzstd`",
    rb"\xba\x16\x4f\x2f": "this is a fastText model; read the .vec file that comes with it",
}
_UNPACK_WITH = {"gzip": "gunzip", "bz2": "bunzip2", "lzma": "unxz"}
_JSON_OBJECT = re.compile(r'[\s\ufeff]*(\[\s*)?\{\s*"')


def _start_of(path: str) -> bytes:
    # Opening a pipe could wait for ever, and what is read from it to tell its format would be lost.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(f"{path} is not a regular file")
    with open(path, "rb") as file:
        return file.read(512)


def _match(table: dict[bytes, str], start: bytes) -> str | None:
    return next((value for pattern, value in table.items() if re.match(pattern, start, re.S)), None)


def is_saved_index(path: str) -> bool:
    return os.path.isfile(path) and bool(re.match(_SAVED_INDEX, _start_of(path)))


def format_of(request: Request) -> str:
    start, named = _start_of(request.path), BY_SUFFIX.get(request.suffix, "text")
    if cause := _match(_NOT_READ, start):
        raise FormatError(cause)
    packer = None if request.path.lower().endswith(request.suffix) else packer_of(start)
    if packer and named not in ("text", "json"):
        raise FormatError(f"only text is read compressed; unpack this file with `{_UNPACK_WITH[packer]}`")
    if named in ("vecs", "bins"):  # these begin with a count, which may look like anything
        return named
    if (found := _match(_BY_MAGIC, start) or named) not in ("text", "json"):
        return found
    if start[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if cause := _match(_NOT_TEXT, start):
        raise FormatError(cause)
    if is_binary(first_block(request.path)):
        return "word2vec"
    return "json" if _JSON_OBJECT.match(next(decoded_blocks(request))) else named
