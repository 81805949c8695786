"""Exact vector search with the same bits on every device."""

__version__ = "0.1.0"
