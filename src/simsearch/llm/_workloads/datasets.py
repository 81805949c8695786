"""Prompts from files: ShareGPT conversations, and the user's own JSON Lines."""

import json
import random
import re
from collections.abc import Iterator
from typing import Any

from .._errors import HarnessError, check_count, check_text
from .._files import PathLike, read_text
from .spec import Prompt
from .tokens import Counter
from .tools import check_tools

_KEYS = ("prompt", "messages", "output_tokens", "max_tokens", "tools", "tool_choice", "expect_tool")
_DEFAULT_OUTPUT_TOKENS = 128
_SPACE = re.compile(r"\s*")


def read_jsonl(path: PathLike, warnings: list[str]) -> list[Prompt]:
    prompts = []
    unknown: set[str] = set()
    for place, entry in _entries(path):
        try:
            prompts.append(_prompt(entry))
        except HarnessError as error:
            raise HarnessError(f"{path}, {place}: {error}") from None
        unknown |= entry.keys() - _KEYS
    if not prompts:
        raise HarnessError(f"{path} holds no prompts")
    if unknown:
        warnings.append(f"These keys in {path} were not sent: {', '.join(sorted(unknown))}.")
    return prompts


def first_turns(path: PathLike) -> list[list[str]]:
    """The question and answer that open each ShareGPT conversation."""
    pairs = []
    for place, entry in _entries(path):
        turns = entry.get("conversations")
        if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
            raise HarnessError(f'{path}, {place}: expected "conversations", a list of {{"from", "value"}} objects')
        texts: list[Any] = [turn.get("value") for turn in turns[:2]]
        if not all(isinstance(text, str) for text in texts):
            raise HarnessError(f'{path}, {place}: each turn needs a string "value"')
        if len(texts) == 2:
            pairs.append(texts)
    return pairs


def read_sharegpt(path: PathLike, wanted: int, seed: int, counter: Counter) -> list[Prompt]:
    """A seeded sample under vLLM's length limits. Only as many conversations are tokenised as the sample needs."""
    pairs = first_turns(path)
    random.Random(seed).shuffle(pairs)
    prompts = []
    for question, answer in pairs:
        asked, answered = counter.count(question), counter.count(answer)
        if 4 <= asked <= 1024 and answered >= 4 and asked + answered <= 2048:
            prompts.append(Prompt(question, answered))
            if len(prompts) == wanted:
                break
    if not prompts:
        raise HarnessError(f"{path} has no conversation with a prompt of 4 to 1,024 tokens and a reply of 4 or more")
    return prompts


def _entries(path: PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object and its place, whether the file is JSON Lines, a JSON array, or indented objects in a row."""
    text = read_text(path)
    decoder = json.JSONDecoder()
    line, counted, at = 1, 0, 0
    while (space := _SPACE.match(text, at)) and (start := space.end()) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = error.lineno if text[start] == "[" else line  # an unclosed object is noticed a line late
            raise HarnessError(f"{path}, line {where}: not JSON ({error.msg})") from None
        listed = isinstance(value, list)
        for number, entry in enumerate(value if listed else [value], 1):
            place = f"line {line}, entry {number}" if listed else f"line {line}"
            if not isinstance(entry, dict):
                raise HarnessError(f"{path}, {place}: expected a JSON object, got {json.dumps(entry)[:60]}")
            yield place, entry


def _prompt(entry: dict[str, Any]) -> Prompt:
    given = {key: value for key, value in entry.items() if value is not None}  # data frames export gaps as null
    if ("prompt" in given) == ("messages" in given):
        raise HarnessError(f'needs either "prompt" or "messages", and has: {", ".join(given) or "nothing"}')
    check_text("prompt", given.get("prompt"))
    content = given.get("prompt") or given["messages"]
    if "messages" in given and not (
        isinstance(content, list) and content and all(isinstance(turn, dict) and "role" in turn for turn in content)
    ):
        raise HarnessError('"messages" must be a list of objects with a "role"')
    key = "output_tokens" if "output_tokens" in given else "max_tokens"
    length = given.get(key, _DEFAULT_OUTPUT_TOKENS)
    if isinstance(length, float) and length.is_integer():  # and a column with gaps as floats
        length = int(length)
    check_count(key, length)
    tools, expected = given.get("tools") or None, given.get("expect_tool")
    if tools or expected:
        check_tools(tools, expected)
    return Prompt(content, length, None, tools, given.get("tool_choice", "auto"), expected)
