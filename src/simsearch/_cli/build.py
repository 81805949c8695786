"""simsearch build"""

import argparse
import os

from .._index import Index
from .._inputs.dtypes import STORABLE, storage_dtype
from .files import add_corpus_options, check_output, kinds_of, pack_labels, read_table
from .formats import column_lines
from .progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="a file of vectors")
    parser.add_argument("-o", "--output", metavar="INDEX", required=True, help="the file to write")
    add_corpus_options(parser)
    parser.add_argument("--dtype", choices=list(STORABLE), help="what to store the vectors as; default: as they are")


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, arguments.corpus)
    with Progress() as progress:
        vectors, metric, labels, ids, attributes = read_table(arguments, progress)
        progress.stage(f"indexing {len(vectors):,} rows")
        index = Index(
            vectors,
            dtype=arguments.dtype,
            ids=ids,
            attributes=attributes,
            metric=metric,
            device="cpu",
            copy=arguments.dtype is not None and STORABLE[arguments.dtype] != storage_dtype(vectors.dtype),
        )
        progress.stage("writing the index")
        index.save(arguments.output, metadata=pack_labels(labels))
    size = os.path.getsize(arguments.output)
    print(f"{arguments.output}: {len(index):,} vectors of {index.dim:,} dimensions, {index.metric}, {size:,} bytes")
    for line in column_lines(kinds_of(index)):
        print(f"  {line}")
    return 0
