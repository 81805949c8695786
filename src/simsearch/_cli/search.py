"""simsearch search"""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from .. import Index, SearchResult, topk
from .._atomic import replacing
from .._inputs.arrays import bad_row_error, unusable_rows
from .._inputs.checks import check_count
from .._inputs.dtypes import Array
from .._readers.formats import is_saved_index
from .files import add_corpus_options, check_output, kinds_of, open_index, read_file, read_table, unpack_labels
from .formats import FORMATS, Batch, Labels, for_stdout
from .ground_truth import Truth, writer_for
from .progress import Progress
from .where import Where

_BATCH_QUERIES = 1024
_BATCH_RESULTS = 1 << 20
_FORMAT_OF_SUFFIX = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".csv": "csv"}


class _Corpus(NamedTuple):
    search: Callable[..., SearchResult]
    rows: Array | Index
    dim: int | None
    metric: str
    labels: Labels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="a file of vectors, or a saved index")
    parser.add_argument("queries", metavar="QUERIES", help="a file of vectors")
    parser.add_argument("-k", type=int, default=10, help="results for each query; default: %(default)s")
    add_corpus_options(parser)
    parser.add_argument("--where", action="append", metavar="JSON", help="a filter, such as '{\"tenant\": 7}'")
    parser.add_argument("--group-by", metavar="COLUMN", help="give the best row of each of the k best groups")
    parser.add_argument("--query-key", action="append", metavar="KEY", help="as --key, for QUERIES")
    parser.add_argument("--format", choices=list(FORMATS), help="default: by the suffix of FILE, or else table")
    parser.add_argument("-o", "--output", metavar="FILE", help="text, or ground truth by its suffix; default: stdout")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or hip; default: %(default)s")
    parser.add_argument("--threads", type=int, help="default: one for each core")


def _indexed(index: Index, labels: Labels, where: Where | None, group_by: str | None) -> _Corpus:
    search = functools.partial(index.search, where=where and where.suited_to(kinds_of(index)), group_by=group_by)
    return _Corpus(search, index, index.dim, index.metric, labels)


def _open_corpus(arguments: argparse.Namespace, where: Where | None, many_batches: bool, progress: Progress) -> _Corpus:
    path, asked, group_by, device = arguments.corpus, arguments.metric, arguments.group_by, arguments.device
    if is_saved_index(path):
        index = open_index(path, arguments, progress, device)
        if asked not in (None, index.metric):
            raise ValueError(f"{path} was built for {index.metric}; build another index for --metric {asked}")
        return _indexed(index, unpack_labels(index.metadata), where, group_by)
    needed = [*(where.columns() if where else ()), *(() if group_by is None else (group_by,))]
    vectors, metric, labels, ids, attributes = read_table(arguments, progress, needed)
    if many_batches or where or attributes or ids is not None:
        progress.stage(f"indexing {len(vectors):,} rows")
        index = Index(vectors, ids=ids, attributes=attributes, metric=metric, device=device, copy=False)
        return _indexed(index, labels, where, group_by)
    search = functools.partial(topk, corpus=vectors, metric=metric, device=device)
    return _Corpus(search, vectors, vectors.shape[1], metric, labels)


def _groups_of(corpus: _Corpus, ids: Array, name: str | None) -> list[list[Any]] | None:
    if name is None or not isinstance(corpus.rows, Index):
        return None
    return corpus.rows.get_attributes(ids).get(name, [[]] * len(ids))  # an empty index has no attributes


def _check_queries(queries: Array, path: str) -> None:
    """All of them, so that a bad one is not met after half of the results have been printed."""
    for first in range(0, len(queries), _BATCH_QUERIES):
        if (bad := unusable_rows(queries[first : first + _BATCH_QUERIES])).any():
            raise bad_row_error(queries, path, first + int(bad.argmax()))


def _opened(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    return open(path, "wb") if is_stream else replacing(path)


def _write_text(texts: Iterator[str], path: str | None, progress: Progress) -> None:
    if path is None:
        for text in texts:
            with progress.cleared():
                print(for_stdout(text), end="", flush=True)
    else:
        with _opened(path) as file:
            file.writelines(text.encode(errors="backslashreplace") for text in texts)


def run(arguments: argparse.Namespace) -> int:
    k, output = check_count(arguments.k, "-k"), None if arguments.output in ("-", "/dev/stdout") else arguments.output
    threads = None if arguments.threads is None else check_count(arguments.threads, "--threads")
    if arguments.output is not None:
        check_output(arguments.output, arguments.corpus, arguments.queries)
    if output is None and sys.__stdout__ is None:
        raise OSError("standard output is closed; name a file for the results with -o")
    suffix = os.path.splitext(output or "")[1].lower()
    write_truth = None if arguments.format else writer_for(suffix)
    step = max(1, min(_BATCH_QUERIES, _BATCH_RESULTS // k))
    where = Where(arguments.where) if arguments.where else None
    with Progress() as progress:
        queries, query_labels, *_ = read_file(arguments.queries, arguments, progress, queries=True)
        _check_queries(queries, arguments.queries)
        corpus = _open_corpus(arguments, where, len(queries) > step, progress)
        if corpus.dim not in (None, queries.shape[1]):
            raise ValueError(
                f"{arguments.queries} has dimension {queries.shape[1]}, "
                f"but {arguments.corpus} has dimension {corpus.dim}"
            )

        def batches() -> Iterator[Batch]:
            for first in range(0, max(1, len(queries)), step):
                scores, ids = corpus.search(queries[first : first + step], k=k, threads=threads)
                progress.reach(first + len(ids))
                groups = _groups_of(corpus, ids, arguments.group_by)
                yield Batch(first, scores, ids, query_labels, corpus.labels, groups)

        progress.stage("searching", "queries", len(queries))
        if output and write_truth:
            with _opened(output) as file:
                truth = Truth.of(list(batches()), queries, corpus.rows, corpus.metric)
                progress.stage("writing the results")
                write_truth(file, truth)
        else:
            as_text = FORMATS[arguments.format or _FORMAT_OF_SUFFIX.get(suffix, "table")]
            _write_text(map(as_text, batches()), output, progress)
    return 0
