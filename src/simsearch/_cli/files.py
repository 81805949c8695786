"""What the commands on files share: the corpus and its columns, a saved index's labels, and the output path."""

import argparse
import json
import os
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from .. import Index
from .._inputs.checks import METRICS, check_metric
from .._inputs.dtypes import Array
from .._inputs.protocols import Metric
from .._inputs.values import Kind
from .._readers import Contents, read
from .._readers.attributes import TYPES, Piece, Wanted, wanted_attributes
from .._readers.shards import files_of
from .formats import Labels
from .progress import Progress

_LABELS, _IDS = "simsearch_labels", "simsearch_ids"


class Table(NamedTuple):
    vectors: Array
    metric: Metric
    labels: Labels
    ids: Array | None
    attributes: dict[str, list[Any]]


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--key", action="append", help="the column, dataset or tensor; repeat it to list columns")
    parser.add_argument("--encoding", help="of text that is not Unicode, such as cp1251")


def add_corpus_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", choices=METRICS, help="default: the one that CORPUS names, or else cosine")
    add_reading_options(parser)
    parser.add_argument("--ids", metavar="COLUMN", help="the column that has the rows' ids; default: row numbers")
    parser.add_argument(
        "--attribute",
        action="append",
        default=[],
        metavar="COLUMN[:TYPE]",
        help=f"a column to filter or group by; repeat it for more. TYPE is one of {', '.join(TYPES)}",
    )


def read_file(
    path: str,
    arguments: argparse.Namespace,
    progress: Progress,
    *,
    queries: bool = False,
    columns: Collection[str] = (),
) -> Contents:
    progress.stage("reading the queries" if queries else "reading the corpus")
    keys = arguments.query_key if queries else arguments.key
    key, encoding = keys[0] if keys and len(keys) == 1 else keys, arguments.encoding
    return read(
        path, key, encoding=encoding, labels="if clear", columns=columns, queries=queries, progress=progress.reach
    )


def _by_id(labels: list[Any] | Array | None, ids: Array | None) -> Labels:
    """Labels that only repeat the ids are dropped."""
    if labels is None or ids is None:
        return labels
    paired = dict(zip(ids.tolist(), labels.tolist() if isinstance(labels, np.ndarray) else labels, strict=True))
    return None if all(str(id) == str(label) for id, label in paired.items()) else paired


def read_table(arguments: argparse.Namespace, progress: Progress, needed: Iterable[str] = ()) -> Table:
    """CORPUS, with the attributes that are asked for, and those that are `needed` even if they are not."""
    path, id_column = arguments.corpus, None if arguments.ids is None else Wanted.parse(arguments.ids)
    wanted = {name: Wanted(name) for name in needed}
    wanted |= {column.name: column for column in wanted_attributes(arguments.attribute)}
    contents = read_file(path, arguments, progress, columns={*wanted, *([id_column.name] if id_column else [])})
    metric = _choose_metric(arguments.metric, contents.metric, path)
    ids = Piece.of(path, contents, id_column).ids() if id_column else None
    attributes = {name: Piece.of(path, contents, column).alone() for name, column in wanted.items()}
    return Table(contents.vectors, metric, _by_id(contents.labels, ids), ids, attributes)


def open_index(path: str, arguments: argparse.Namespace, progress: Progress, device: str) -> Index:
    for option in ("key", "ids", "attribute"):
        if vars(arguments).get(option):
            raise ValueError(f"--{option} is for a file of vectors, but {path} is a saved index")
    progress.stage("opening the index")
    return Index.load(path, mmap=True, verify=True, device=device)


def kinds_of(index: Index) -> dict[str, Kind]:
    return {name: attribute.coding.kind for name, attribute in index._state().attributes.items()}


def _choose_metric(asked: str | None, named: str | None, path: str) -> Metric:
    if asked is None and named not in (None, *METRICS):
        raise ValueError(f"{path} is meant for the metric {named}; choose one of {', '.join(METRICS)} with --metric")
    return check_metric(asked or named or "cosine")


def check_output(output: str, *inputs: str) -> None:
    """Before the work, so that a slip in the path costs no time, and no data."""
    if os.path.isdir(output) or not output:
        raise IsADirectoryError(f"-o needs the name of a file, but {output!r} is a folder")
    if not os.path.isdir(folder := os.path.dirname(output) or "."):
        raise FileNotFoundError(f"cannot write {output}: there is no folder {folder}")
    if os.path.exists(output) and any(os.path.samefile(output, file) for path in inputs for file in files_of(path)):
        raise ValueError(f"-o {output} would overwrite an input; choose another name")


def pack_labels(labels: Labels) -> bytes:
    """As an index's metadata. The label of id i is at place i, unless the ids are listed too."""
    if labels is None:
        return b""
    if isinstance(labels, dict):
        return json.dumps({_LABELS: list(labels.values()), _IDS: list(labels)}).encode()
    return json.dumps({_LABELS: labels.tolist() if isinstance(labels, np.ndarray) else labels}).encode()


def unpack_labels(metadata: bytes) -> Labels:
    """None for metadata that some other program wrote."""
    if not metadata.startswith(f'{{"{_LABELS}": ['.encode()):
        return None
    packed = json.loads(metadata)
    return dict(zip(packed[_IDS], packed[_LABELS], strict=True)) if _IDS in packed else list(packed[_LABELS])
