"""Filters: the language that callers write, and the programs that the scans run."""
