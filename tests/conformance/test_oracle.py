"""The comparator must notice each way of being wrong."""

import numpy as np
import pytest
from corpora import gaussian
from oracle import check_top_k, same_bits

from simsearch import SearchResult

CORPUS = np.array([[1, 0], [2, 0], [2, 0], [3, 0], [-1, 0], [0, 1]], np.float32)
QUERY = np.array([1, 0], np.float32)


def result(scores, ids):
    return SearchResult(np.array(scores, np.float32), np.array(ids, np.int64))


def test_it_accepts_the_right_answer():
    check_top_k(result([3, 2], [3, 1]), QUERY, CORPUS, 2, "dot")
    check_top_k(result([0, 1], [0, 1]), QUERY, CORPUS, 2, "l2")


@pytest.mark.parametrize(
    ("scores", "ids", "complaint"),
    [
        ([3, 1], [3, 0], "missed id 1"),
        ([3, 2], [3, 2], "missed id 1"),
        ([2, 3], [1, 3], "out of order"),
        ([3, 2, 2], [3, 2, 1], "out of order"),
        ([3, 3], [3, 3], "repeated"),
        ([3, 2], [3, 9], "unknown"),
        ([3, np.nextafter(np.float32(2), np.float32(3))], [3, 1], "wrong scores"),
        ([3, 2, 2, 1, -0.0], [3, 1, 2, 0, 5], "negative zero"),
    ],
)
def test_it_refuses_a_wrong_one(scores, ids, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_top_k(result(scores, ids), QUERY, CORPUS, len(ids), "dot")


def test_same_bits_sees_the_last_bit():
    scores = gaussian(1, 4)
    with pytest.raises(AssertionError):
        same_bits([scores], [np.nextafter(scores, 9)])
