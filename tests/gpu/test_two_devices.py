"""A second GPU. The emulator has two, and aborts if one's streams, events or memory are used under the other."""

import gc

import numpy as np
import pytest
from corpora import draw
from machine import configured, is_emulated
from oracle import same_bits

import simsearch
from simsearch._devices.backends import vendors
from simsearch._planning import profiles
from simsearch._planning.cost import Rates


@pytest.fixture
def second(gpu, monkeypatch):
    if vendors[gpu].count() < 2:
        pytest.skip("needs two GPUs")
    gc.collect()
    with configured(gpu_memory="1GB"):
        yield f"{gpu}:1"


def test_an_index_on_the_second_gpu_never_touches_the_first(gpu, second, monkeypatch):
    if is_emulated(gpu):
        monkeypatch.setenv("SIMSEARCH_EMULATED_BROKEN", "0")
    q, x = draw("gaussian", 6, 700, 16)
    with simsearch.Index(x, attributes={"a": np.arange(700) % 5}, device=second) as index:
        index.upsert(q, ids=range(6))
        options = {"group_by": "a", "where": {"a": {"$ne": simsearch.each(range(6))}}}
        same_bits(index.search(q, **options), index.search(q, device="cpu", **options))
        assert index.device == second


def test_an_automatic_index_is_searched_where_it_lives(gpu, second, monkeypatch):
    free = profiles.DEFAULT._replace(gpu=dict.fromkeys(profiles.DEFAULT.gpu, Rates(1, 0, 0, 0, 0)))
    monkeypatch.setattr(profiles, "DEFAULT", free)
    q, x = draw("gaussian", 2, 700, 16)
    with configured(profile="default"):
        index = simsearch.Index(x)
        expected = index.search(q, device=second)
        assert simsearch.explain(q, index).device == simsearch.explain(q, index, device=gpu).device == second
        same_bits(index.search(q), expected)
        same_bits(index.search(q, device=f"{gpu}:0"), expected)
        assert index.device == second
