"""A timed trace: when each request came, with its prompt or only its lengths."""

import functools
import math
import re
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

from .._errors import HarnessError
from .._files import PathLike, read_text
from .datasets import prompt_of, unsent_warning
from .entries import json_entries, located, table_entries
from .spec import TIME_UNITS, Prompt, Workload

# The names in the Mooncake, Azure and BurstGPT traces, without case, spaces or punctuation.
_NAMES = {
    "time": ("timestamp", "time"),
    "input_tokens": ("inputtokens", "inputlength", "contexttokens", "requesttokens", "prompttokens"),
    "output_tokens": ("outputtokens", "outputlength", "generatedtokens", "responsetokens", "completiontokens"),
    "prompt": ("prompt",),
    "hash_ids": ("hashids",),
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}
_UNIT = re.compile(rf"[\W_]({'|'.join(TIME_UNITS)})\W*$", re.IGNORECASE)  # as in time_ms or "Time (s)"
_DATE = re.compile(r"(\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d+))? ?(Z|UTC|[+-]\d\d:\d\d)?", re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_LONGEST = 1 << 24  # tokens


def read_trace(workload: Workload, warnings: list[str]) -> list[Prompt]:
    """In order of arrival, from 0. A prompt given by its length alone has no content yet."""
    path = str(workload.dataset)
    rows = _rows(path)
    clock = _Clock(workload.time_unit, [row.get("time") for _, _, row in rows])
    timed, unsent = [], set[str]()
    for place, time_key, row in rows:
        with located(place):
            seconds = clock.read(time_key, row.pop("time", None))
            if prompt := _request(row, unsent):
                timed.append((seconds, prompt))
    if not timed:
        raise HarnessError(f"{path} holds no requests")
    warnings += unsent_warning(path, unsent)
    if len(timed) < len(rows):
        warnings.append(f"{len(rows) - len(timed)} of the {len(rows)} requests in {path} have a length of 0: not sent.")
    if len(timed) < (workload.requests or 0):
        warnings.append(f"{path} has only {len(timed)} requests, and a trace is not repeated.")
    timed.sort(key=lambda request: request[0])
    prompts = [replace(prompt, arrival_s=(time - timed[0][0]) / (workload.speed or 1)) for time, prompt in timed]
    return [prompt for prompt in prompts if prompt.arrival_s < (workload.duration or math.inf)][: workload.requests]


def block_tokens(path: PathLike, prompts: list[Prompt]) -> int:
    """The tokens that one of `hash_ids` stands for. A last, partial block may have an id or not."""
    counts = {(prompt.input_tokens or 0, len(prompt.blocks)) for prompt in prompts if prompt.blocks}
    for rounded in (math.ceil, math.floor):
        for size in (512, *(1 << bits for bits in range(14))):
            if all(rounded(tokens / size) == blocks for tokens, blocks in counts):
                return size
    raise HarnessError(f"{path}: no block size that is a power of two fits the numbers of hash_ids to the lengths")


@functools.lru_cache(256)
def _role(key: str) -> str:
    return _ROLES.get(re.sub(r"[\W_]", "", _UNIT.sub("", key)).lower(), key)


def _is_header(names: Collection[str]) -> bool:
    roles = set(map(_role, names))
    return "time" in roles and bool(roles & {"input_tokens", "prompt"})


def _rows(path: str) -> list[tuple[str, str, dict[str, Any]]]:
    """Each row's place, its own name for the time, and its values under our names."""
    text = read_text(path)
    is_json = re.match(r"\s*(\[\s*)?\{", text)
    entries = (
        json_entries(path, text) if is_json else table_entries(path, text, _is_header, "timestamp and input_tokens")
    )
    rows = []
    for place, entry in entries:
        keys: dict[str, str] = {}
        for key in (key for key, value in entry.items() if value is not None):
            if (first := keys.setdefault(_role(key), key)) != key:
                raise HarnessError(f"{place}: {first!r} and {key!r} mean the same; keep one")
        rows.append((place, keys.get("time", ""), {role: entry[key] for role, key in keys.items()}))
    return rows


class _Clock:
    def __init__(self, unit: str | None, times: list[Any]) -> None:
        self._unit = unit
        self._kinds: set[str] = set()
        # In 1,250 or 1.250 the mark may be of decimals or of thousands. One value such as 0,5 settles it for the
        # column, and so does a point in every value.
        cells = [time for time in times if isinstance(time, str)]
        self._decimal_marks = {mark for cell in cells for mark in ".," if mark in cell and not _GROUPED.fullmatch(cell)}
        if all("." in cell for cell in cells):
            self._decimal_marks.add(".")

    def read(self, key: str, value: object) -> float:
        if value is None:
            raise HarnessError('needs a time: "time_s", "time_ms" or "timestamp"')
        date = _DATE.fullmatch(text := str(value).strip())
        self._kinds.add("numbers" if not date else "dates with a time zone" if date[3] else "dates without a time zone")
        seconds = self._date(date) if date else self._number(key, text)
        if len(self._kinds) > 1:
            raise HarnessError(f"the times mix {' and '.join(sorted(self._kinds))}")
        return seconds

    def _date(self, date: re.Match[str]) -> float:
        try:
            moment = datetime.fromisoformat(
                date[1].replace("/", "-") + (date[3] if date[3] and date[3][0] in "+-" else "")
            )
        except ValueError as error:
            raise HarnessError(f"{date[0]!r} is not a date: {error}") from None
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() + float(f"0.{date[2] or 0}")

    def _number(self, key: str, text: str) -> float:
        if (grouped := _GROUPED.fullmatch(text)) and grouped[1][0] not in self._decimal_marks:
            raise HarnessError(f"the time {text!r} may have decimals or thousands: add a decimal, or drop the mark")
        if not math.isfinite(number := _float(text)):
            raise HarnessError(f"the time {text[:60]!r} is neither a number nor a date like 2025-01-31 14:05:09.25")
        named = _UNIT.search(key)
        if not (unit := named[1].lower() if named else self._unit):
            raise HarnessError(f"{key!r} does not say whether it counts s or ms: give --time-unit, or name it time_s")
        if self._unit not in (None, unit):
            raise HarnessError(f"{key!r} counts {unit}, but --time-unit is {self._unit}")
        return number * TIME_UNITS[unit]


def _request(row: dict[str, Any], unsent: set[str]) -> Prompt | None:
    """None for a request without input or output, which is how traces record one that failed."""
    lengths = {key: _length(key, row[key]) for key in ("input_tokens", "output_tokens") if key in row}
    if 0 in lengths.values():
        return None
    if row.keys() & {"prompt", "messages", "body"}:
        return prompt_of(row | lengths, unsent)
    if len(lengths) < 2:
        raise HarnessError(f'needs a "prompt", or "input_tokens" and "output_tokens", and has: {", ".join(row)}')
    blocks = row.get("hash_ids", [])
    if not isinstance(blocks, list):
        raise HarnessError('"hash_ids" must be a JSON array')
    unsent |= row.keys() - _NAMES.keys()
    return Prompt("", lengths["output_tokens"], lengths["input_tokens"], blocks=tuple(map(str, blocks)))


def _length(key: str, value: object) -> int:
    number = _float(text := str(value).strip())
    if _GROUPED.fullmatch(text) or not (0 <= number <= _LONGEST and number.is_integer()):
        raise HarnessError(
            f"{key} must be a whole number up to {_LONGEST} with no mark of thousands, got {text[:60]!r}"
        )
    return int(number)


def _float(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan
