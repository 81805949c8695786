"""simsearch search"""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .._atomic import replacing
from .._functions import topk
from .._index import Index
from .._inputs.arrays import bad_row_error, unusable_rows
from .._inputs.checks import check_count
from .._inputs.dtypes import Array
from .._readers import is_saved_index
from .._results import SearchResult
from .files import add_corpus_options, check_output, choose_metric, read_file, unpack_labels
from .formats import FORMATS, Batch, Labels
from .progress import Progress

_BATCH_QUERIES = 1024
_BATCH_RESULTS = 1 << 20
_FORMAT_OF_SUFFIX = {".json": "json", ".jsonl": "json", ".ndjson": "json", ".csv": "csv"}


class _Corpus(NamedTuple):
    search: Callable[..., SearchResult]
    dim: int | None
    labels: Labels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="a file of vectors, or a saved index")
    parser.add_argument("queries", metavar="QUERIES", help="a file of vectors")
    parser.add_argument("-k", type=int, default=10, help="results for each query; default: %(default)s")
    add_corpus_options(parser)
    parser.add_argument("--query-key", action="append", metavar="KEY", help="the same for QUERIES")
    parser.add_argument("--format", choices=list(FORMATS), help="default: by the suffix of FILE, or else table")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 or hip; default: %(default)s")
    parser.add_argument("--threads", type=int, help="default: one for each core")


def _open_corpus(arguments: argparse.Namespace, many_batches: bool, progress: Progress) -> _Corpus:
    path, asked = arguments.corpus, arguments.metric
    if is_saved_index(path):
        if arguments.key:
            raise ValueError(f"--key is for a file of vectors, but {path} is a saved index")
        progress.stage("opening the index")
        index = Index.load(path, mmap=True, verify=True, device=arguments.device)
        if asked not in (None, index.metric):
            raise ValueError(f"{path} was built for {index.metric}; build another index for --metric {asked}")
        return _Corpus(index.search, index.dim, unpack_labels(index.metadata))
    vectors, labels, named = read_file(path, arguments.key, progress)
    metric = choose_metric(asked, named, path)
    if not many_batches:
        once = functools.partial(topk, corpus=vectors, metric=metric, device=arguments.device)
        return _Corpus(once, vectors.shape[1], labels)
    progress.stage(f"indexing {len(vectors):,} rows")
    return _Corpus(Index(vectors, metric=metric, device=arguments.device, copy=False).search, vectors.shape[1], labels)


def _check_queries(queries: Array, path: str) -> None:
    """All of them, so that a bad one is not met after half of the results have been printed."""
    for first in range(0, len(queries), _BATCH_QUERIES):
        if (bad := unusable_rows(queries[first : first + _BATCH_QUERIES])).any():
            raise bad_row_error(queries, path, first + int(bad.argmax()))


@contextlib.contextmanager
def _writer(path: str | None, progress: Progress) -> Iterator[Callable[[str], object]]:
    def show(text: str) -> None:
        encoding = sys.stdout.encoding or "utf-8"
        with progress.cleared():
            print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)

    if path in (None, "-", "/dev/stdout"):
        yield show
        return
    assert path is not None
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    with open(path, "wb") if is_stream else replacing(path) as file:
        yield lambda text: file.write(text.encode(errors="backslashreplace"))


def run(arguments: argparse.Namespace) -> int:
    k, output = check_count(arguments.k, "-k"), arguments.output
    threads = None if arguments.threads is None else check_count(arguments.threads, "--threads")
    if output is not None:
        check_output(output, arguments.corpus, arguments.queries)
    suffix = os.path.splitext(output or "")[1].lower()
    as_text = FORMATS[arguments.format or _FORMAT_OF_SUFFIX.get(suffix, "table")]
    step = max(1, min(_BATCH_QUERIES, _BATCH_RESULTS // k))
    with Progress() as progress:
        queries, query_labels, _ = read_file(arguments.queries, arguments.query_key, progress, queries=True)
        _check_queries(queries, arguments.queries)
        corpus = _open_corpus(arguments, len(queries) > step, progress)
        if corpus.dim not in (None, queries.shape[1]):
            raise ValueError(
                f"{arguments.queries} has dimension {queries.shape[1]}, "
                f"but {arguments.corpus} has dimension {corpus.dim}"
            )
        progress.stage("searching", "queries", len(queries))
        with _writer(output, progress) as write:
            for first in range(0, max(1, len(queries)), step):
                scores, ids = corpus.search(queries[first : first + step], k=k, threads=threads)
                write(as_text(Batch(first, scores, ids, query_labels, corpus.labels)))
                progress.reach(first + len(ids))
    return 0
