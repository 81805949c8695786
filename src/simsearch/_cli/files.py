"""What the commands on files share: the corpus argument, the labels in a saved index, and care of the output path."""

import argparse
import json
import os
from typing import Any

import numpy as np

from .. import Index
from .._inputs.checks import METRICS
from .._inputs.dtypes import Array
from .._readers import Contents, read
from .._readers.shards import files_of
from .progress import Progress

_LABELS = "simsearch_labels"


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", action="append", help="the column, dataset or tensor; repeat it to list columns")
    parser.add_argument("--encoding", help="of text that is not Unicode, such as cp1251")


def add_corpus_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", choices=METRICS, help="default: the one that CORPUS names, or else cosine")
    add_reading_options(parser)


def read_file(
    path: str, arguments: argparse.Namespace, progress: Progress, *, queries: bool = False, columns: bool = False
) -> Contents:
    progress.stage("reading the queries" if queries else "reading the corpus")
    keys = arguments.query_key if queries else arguments.key
    key, encoding = keys[0] if keys and len(keys) == 1 else keys, arguments.encoding
    return read(path, key, encoding=encoding, labels=True, columns=columns, queries=queries, progress=progress.reach)


def open_index(path: str, arguments: argparse.Namespace, progress: Progress, device: str) -> Index:
    if arguments.key:
        raise ValueError(f"--key is for a file of vectors, but {path} is a saved index")
    progress.stage("opening the index")
    return Index.load(path, mmap=True, verify=True, device=device)


def choose_metric(asked: str | None, named: str | None, path: str) -> str:
    if asked is None and named not in (None, *METRICS):
        raise ValueError(f"{path} is meant for the metric {named}; choose one of {', '.join(METRICS)} with --metric")
    return asked or named or "cosine"


def check_output(output: str, *inputs: str) -> None:
    """Before the work, so that a slip in the path costs no time, and no data."""
    if os.path.isdir(output) or not output:
        raise IsADirectoryError(f"-o needs the name of a file, but {output!r} is a folder")
    if not os.path.isdir(folder := os.path.dirname(output) or "."):
        raise FileNotFoundError(f"cannot write {output}: there is no folder {folder}")
    if os.path.exists(output) and any(os.path.samefile(output, file) for path in inputs for file in files_of(path)):
        raise ValueError(f"-o {output} would overwrite an input; choose another name")


def pack_labels(labels: list[Any] | Array | None) -> bytes:
    """As an index's metadata. The label of id i is at place i."""
    if labels is None:
        return b""
    return json.dumps({_LABELS: labels.tolist() if isinstance(labels, np.ndarray) else labels}).encode()


def unpack_labels(metadata: bytes) -> list[Any] | None:
    """None for metadata that some other program wrote."""
    if not metadata.startswith(f'{{"{_LABELS}": ['.encode()):
        return None
    labels: list[Any] = json.loads(metadata)[_LABELS]
    return labels
