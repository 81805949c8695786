"""What differs between runs that are shown side by side, apart from what was meant to."""

import json
from collections.abc import Sequence
from typing import Any

from .._results import Result
from .columns import pick

# A path is no identity: the data set has its digest, and any tokenizer of the model counts alike.
_NOT_COMPARED = {"dataset", "tokenizer", "warmup", "timeout"}
_ENGINE_SETTINGS = ("context", "max_running", "prefix_cache", "memory_fraction", "tensor_parallel", "extra_args", "env")


def differences(results: Sequence[Result]) -> list[str]:
    if len(results) < 2:
        return []
    intended = {name for result in results for name in result["varied"] or {}}
    if "concurrency" in intended:
        intended.add("requests")  # more users need more requests to stay busy
    notes = []
    for subject, path in (
        ("model", "model"),
        ("precision", "precision"),
        ("load tool", "tool"),
        ("GPU", "gpu.devices"),
    ):
        values = _distinct([pick(result, path) for result in results], "unknown")
        if len(values) > 1:
            notes.append(f"The {subject} differs: {', '.join(values)}.")
            if subject == "precision":
                notes[-1] += " That compares deployments, not engines."
    if all(result["precision"] is None for result in results) and len({result["engine"] for result in results}) > 1:
        notes.append("The precision is unknown, so it may differ between the engines.")
    for subject in ("workload", "load", "engine"):
        tables = [table for result in results if isinstance(table := pick(result, f"settings.{subject}"), dict)]
        names = _ENGINE_SETTINGS if subject == "engine" else dict.fromkeys(name for table in tables for name in table)
        changed = [
            f"{name} ({', '.join(values)})"
            for name in names
            if name not in intended | _NOT_COMPARED
            and len(values := _distinct([table.get(name) for table in tables], "not set")) > 1
        ]
        if changed:
            notes.append(f"The {'engine set-up' if subject == 'engine' else subject} differs in {'; '.join(changed)}.")
    return notes


def _distinct(values: list[Any], absent: str) -> list[str]:
    texts = (absent if v is None else v if isinstance(v, str) else json.dumps(v, sort_keys=True) for v in values)
    return list(dict.fromkeys(texts))
