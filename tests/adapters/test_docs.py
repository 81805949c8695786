"""The Python in docs/adapters.md runs. That of docs/ray.md is run in test_ray.py, which has a cluster."""

import pytest


def test_the_adapters_page(run_page):
    pytest.importorskip("sklearn", minversion="1.6")
    pytest.importorskip("langchain_core")
    assert run_page("adapters.md") == 2
