"""Prompts from files: ShareGPT conversations, the user's own JSON Lines, and OpenAI batch files."""

import random
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from .._errors import HarnessError, check_count, check_text
from .._files import PathLike, read_text
from .entries import json_entries, located
from .spec import Prompt
from .tokens import Counter
from .tools import check_tools

_LENGTH_KEYS = ("output_tokens", "max_tokens", "max_completion_tokens")
PROMPT_KEYS = ("prompt", "messages", *_LENGTH_KEYS, "tools", "tool_choice", "expect_tool")
BATCH_KEYS = ("custom_id", "method", "url", "body")
_BATCH_ROUTES = ("/completions", "/chat/completions")
_OURS = ("model", "stream", "stream_options")  # a batch's own values would send it elsewhere, or hide its timing
_DEFAULT_OUTPUT_TOKENS = 128
_SYSTEM, _MODEL = ("system", "developer"), ("gpt", "chatgpt", "assistant", "model", "bard", "bing")


def read_jsonl(path: PathLike, warnings: list[str], turns: int | None = None) -> list[Prompt]:
    """With `turns`, lines that share a session_id are one conversation."""
    talks: dict[object, list[Prompt]] = {}
    unsent: set[str] = set()
    for place, entry in json_entries(path, read_text(path)):
        with located(place):
            prompt = prompt_of(entry, unsent)
        session = entry.get("session_id") if turns else None
        talks.setdefault(len(talks) if session is None else str(session), []).append(prompt)
    if not talks:
        raise HarnessError(f"{path} holds no prompts")
    if turns and "session_id" not in unsent:
        raise HarnessError(f'{path} has no "session_id", which says what lines are turns of one conversation')
    warnings += unsent_warning(path, unsent - {"session_id"} if turns else unsent)
    return [replace(first, later=tuple(later)) for first, *later in (talk[:turns] for talk in talks.values())]


def unsent_warning(path: PathLike, keys: Collection[str]) -> list[str]:
    return [f"These keys in {path} were not sent: {', '.join(sorted(keys))}."] if keys else []


def prompt_of(entry: dict[str, Any], unsent: set[str]) -> Prompt:
    """Adds the keys that it has no use for to `unsent`."""
    given = _filled(entry)
    if "prompt" in given or "messages" in given or "body" not in given:
        unsent |= entry.keys() - PROMPT_KEYS
        return _prompt(given)
    route = given.get("url", _BATCH_ROUTES[0])
    if not str(route).endswith(_BATCH_ROUTES):
        raise HarnessError(f"only /v1/completions and /v1/chat/completions can be measured, and the url is {route!r}")
    if not isinstance(given["body"], dict):
        raise HarnessError('"body" must be a JSON object')
    body = _filled(given["body"])
    if body.get("n", 1) != 1:
        raise HarnessError('"n" must be 1, since each request is timed as one reply')
    unsent |= entry.keys() - BATCH_KEYS
    return replace(_prompt(body), fields={key: body[key] for key in body if key not in (*PROMPT_KEYS, *_OURS)})


def exchanges(path: PathLike, turns: int | None = None) -> list[list[tuple[str, str]]]:
    """The first `turns` questions of each ShareGPT conversation, each with its answer."""
    talks = []
    for place, entry in json_entries(path, read_text(path)):
        said = entry.get("conversations")
        if not isinstance(said, list) or not all(isinstance(turn, dict) for turn in said):
            raise HarnessError(f'{place}: expected "conversations", a list of {{"from", "value"}} objects')
        spoken = [turn for turn in said if _speaker(turn) not in _SYSTEM]
        # A long conversation that was cut into parts may open with an answer.
        start = next((number for number, turn in enumerate(spoken) if _speaker(turn) not in _MODEL), len(spoken))
        texts: list[Any] = [turn.get("value") for turn in spoken[start : start + 2 * (turns or 1)]]
        if not all(isinstance(text, str) for text in texts):
            raise HarnessError(f'{place}: each turn needs a string "value"')
        if len(texts) >= 2:
            talks.append(list(zip(texts[::2], texts[1::2], strict=False)))
    return talks


def read_sharegpt(path: PathLike, wanted: int, turns: int | None, seed: int, counter: Counter) -> list[Prompt]:
    """A seeded sample under vLLM's length limits. Only as many conversations are tokenised as the sample needs."""
    talks = exchanges(path, turns)
    random.Random(seed).shuffle(talks)
    prompts = []
    for talk in talks:
        kept: list[Prompt] = []
        total = 0
        for question, answer in talk:
            asked, answered = counter.count(question), counter.count(answer)
            total += asked + answered
            if not ((1 if kept else 4) <= asked <= 1024 and answered >= 4 and total <= 2048):
                break
            kept.append(Prompt(question, answered))
        if kept:
            prompts.append(replace(kept[0], later=tuple(kept[1:])))
            if (wanted := wanted - len(kept)) <= 0:
                break
    if not prompts:
        raise HarnessError(f"{path} has no conversation with a prompt of 4 to 1,024 tokens and a reply of 4 or more")
    return prompts


def _speaker(turn: dict[str, Any]) -> str:
    return str(turn.get("from")).strip().lower()


def _filled(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value is not None}  # data frames export gaps as null


def _prompt(given: dict[str, Any]) -> Prompt:
    if ("prompt" in given) == ("messages" in given):
        raise HarnessError(f'needs either "prompt" or "messages", and has: {", ".join(given) or "nothing"}')
    check_text("prompt", given.get("prompt"))
    content = given.get("prompt") or given["messages"]
    if "messages" in given and not (
        isinstance(content, list) and content and all(isinstance(turn, dict) and "role" in turn for turn in content)
    ):
        raise HarnessError('"messages" must be a list of objects with a "role"')
    key = next((key for key in _LENGTH_KEYS if key in given), _LENGTH_KEYS[0])
    length = given.get(key, _DEFAULT_OUTPUT_TOKENS)
    if isinstance(length, float) and length.is_integer():  # and a column with gaps as floats
        length = int(length)
    check_count(key, length)
    tools, expected = given.get("tools") or None, given.get("expect_tool")
    if tools or expected:
        check_tools(tools, expected)
    return Prompt(content, length, None, tools, given.get("tool_choice", "auto"), expected)
