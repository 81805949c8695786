"""What the annotations leave at run time. typed_usage.py has what a type checker makes of them."""

import inspect
import pickle
import typing

import numpy as np
import pytest

import simsearch
from simsearch import _options


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (simsearch.topk, _options.TopKOptions),
        (simsearch.cosine, _options.PairOptions),
        (simsearch.similarity, _options.MatrixOptions),
        (simsearch.Index.search, _options.SearchOptions),
        (simsearch.Index.asearch, _options.SearchOptions),
        (simsearch.Index.range_search, _options.RangeOptions),
        (simsearch.Index.score, _options.RunOptions),
    ],
)
def test_the_overloads_have_every_keyword(function, options):
    hints, parameters = typing.get_type_hints(function), inspect.signature(function).parameters.values()
    assert typing.get_type_hints(options) == {p.name: hints[p.name] for p in parameters if p.kind is p.KEYWORD_ONLY}


def test_a_result_may_be_subscripted_and_is_a_plain_named_tuple():
    assert typing.get_origin(simsearch.SearchResult[np.ndarray, np.ndarray]) is simsearch.SearchResult
    found = pickle.loads(pickle.dumps(simsearch.topk([1, 0], [[0, 1], [1, 0]])))
    assert type(found).__bases__ == (tuple,) and found._asdict()["ids"].tolist() == [1, 0]
