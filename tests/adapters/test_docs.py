"""The Python in the docs runs. That of docs/ray.md is run in test_ray.py, which has a cluster."""

import pytest


def test_the_adapters_page(run_page):
    pytest.importorskip("sklearn", minversion="1.6")
    pytest.importorskip("langchain_core")
    assert run_page("adapters.md") == 2


@pytest.mark.parametrize("page", ["filters.md", "serving.md"])
def test_the_pages_on_filters_and_serving(run_page, page):
    assert run_page(page) == 1
