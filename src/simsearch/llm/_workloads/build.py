"""From a workload's settings to its prompts.

A prefix cache left warm by one run flatters the next. The engines' ways to clear it differ, need special flags, miss
llama.cpp's second cache in RAM, and would disturb a shared server. So each prompt opens with a few words drawn from the
run's `salt`: no prefix of an earlier run can match, while prompts that share a prefix within the run still do.
"""

import functools
import itertools
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .._errors import SettingError
from .datasets import exchanges, read_jsonl, read_sharegpt
from .lengths import draw
from .spec import Prompt, Workload
from .tokens import BY_WORDS, Counter
from .tools import tool_prompts
from .trace import block_tokens, read_trace
from .words import TAG_WORDS, text_of, words

# Prompts that agree in this many characters get the same tag.
_SHARED_HEAD = 32
# For a run of a duration: the requests sampled from a data set, and the synthetic prompts made before it starts.
_SAMPLE, _STOCK = 1000, 256
_SHUFFLED_WORDS = 12


def check_file(workload: Workload) -> None:
    """For when there is no tokenizer yet."""
    if workload.kind == "sharegpt":
        exchanges(str(workload.dataset), workload.turns)
    elif workload.dataset is not None:
        Source(workload, BY_WORDS)


class Source:
    """Reads a workload's file once, and makes the prompts of the warm-up and of the run from it."""

    def __init__(self, workload: Workload, counter: Counter) -> None:
        self.workload = workload
        self.counter = counter
        self.warnings: list[str] = []
        self._text = functools.cache(self._shared_text)
        self._listed = self._read()
        self._usable = sum(1 + len(prompt.later) for prompt in self._listed)
        self._block_tokens = block_tokens(str(workload.dataset), self._listed)
        self.requests = self._usable if workload.kind == "trace" else workload.requests or self._usable
        if not counter.exact and not (self._listed and all(prompt.content for prompt in self._listed)):
            self.warnings.append("No tokenizer was found, so each word of a prompt was taken as one token.")

    def warnings_after(self, sent: int) -> list[str]:
        repeated = f"The file has {self._usable} usable prompts for {sent} requests, so they repeat."
        return [repeated, *self.warnings] if self.workload.dataset and sent > self._usable else self.warnings

    def prompts(self, count: int, salt: str | None) -> list[Prompt]:
        """The first prompts of conversations that have `count` requests in all."""
        return list(_up_to(count, (self._make(number, salt) for number in itertools.count())))

    def endless(self, salt: str | None) -> Iterator[Prompt]:
        """Makes a stock of prompts now. Later ones come from it with no tokenizer, which would disturb the clock."""
        groups, most = self.workload.groups or 1, self.workload.requests or math.inf
        size = len(self._listed) or math.ceil(_STOCK / groups) * groups
        stock = [self._make(number, salt) for number in range(int(min(size, most)))]

        def again(number: int) -> Prompt:
            if self._listed:
                return self._from_list(number, salt, BY_WORDS)
            prompt = stock[number % size]
            return replace(prompt, content=_shuffled(str(prompt.content), len(self._prefix(number, salt)), number))

        return _up_to(most, itertools.chain(stock, map(again, itertools.count(size))))

    def _read(self) -> list[Prompt]:
        workload, sample = self.workload, self.workload.requests or _SAMPLE
        if workload.kind == "tools":
            return tool_prompts(sample, workload.seed)
        if workload.dataset is None:
            return []
        if workload.kind == "jsonl":
            return read_jsonl(workload.dataset, self.warnings, workload.turns)
        if workload.kind == "trace":
            return read_trace(workload, self.warnings)
        if not self.counter.exact:
            raise SettingError("tokenizer", "is needed for the sharegpt workload, whose lengths are counted with it")
        return read_sharegpt(workload.dataset, sample, workload.turns, workload.seed, self.counter)

    def _make(self, number: int, salt: str | None) -> Prompt:
        return self._from_list(number, salt, self.counter) if self._listed else self._synthetic(number, salt)

    def _synthetic(self, number: int, salt: str | None) -> Prompt:
        workload, seed = self.workload, f"{self.workload.seed}/{number}"

        def turn(seed: str, prefix: str = "", tag_seed: str | None = None) -> Prompt:
            total = draw(workload.input_tokens or 0, f"input/{seed}") + ((workload.prefix_tokens or 0) if prefix else 0)
            return Prompt(text_of(total, self.counter, seed, after=prefix, tag_seed=tag_seed), 0, total)

        prefix = self._prefix(number, salt)
        first = turn(seed, prefix, None if prefix else salt and f"{salt}/{seed}")
        later = tuple(turn(f"{seed}/{count}") for count in range(1, workload.turns or 1))
        return self._with_outputs(replace(first, later=later), number)

    def _prefix(self, number: int, salt: str | None) -> str:
        workload = self.workload
        group = f"{workload.seed}/group {number % (workload.groups or 1)}"
        return self._text(workload.prefix_tokens, group, salt, True) if workload.prefix_tokens else ""

    def _shared_text(self, tokens: int, seed: str, salt: str | None, opens: bool) -> str:
        if opens:
            return text_of(tokens, self.counter, seed, tag_seed=salt and f"{salt}/{seed}")
        # A word may take another number of tokens after a space than at the start.
        return text_of(tokens + self.counter.count("the"), self.counter, seed, after="the").removeprefix("the")

    def _from_list(self, number: int, salt: str | None, counter: Counter) -> Prompt:
        lap, index = divmod(number, len(self._listed))
        prompt = self._with_outputs(self._listed[index], number)
        if not prompt.content:
            return replace(prompt, content=self._from_blocks(prompt, number, salt))
        content = _tagged(prompt.content, f"{salt}/{lap}") if salt else prompt.content
        length = counter.count(content) if isinstance(content, str) and counter.exact else None
        return replace(prompt, content=content, input_tokens=length)

    def _from_blocks(self, prompt: Prompt, number: int, salt: str | None) -> str:
        """Blocks with the same id have the same words, so prompts share the prefixes that they did in the trace."""
        whole, seed = prompt.input_tokens or 0, self.workload.seed
        ids = prompt.blocks[: whole // self._block_tokens]
        parts = [self._text(self._block_tokens, f"{seed}/block {id_}", salt, not at) for at, id_ in enumerate(ids)]
        if rest := whole - len(ids) * self._block_tokens:
            last = f"block {prompt.blocks[-1]}" if len(ids) < len(prompt.blocks) else number
            parts.append(self._shared_text(rest, f"{seed}/{last}", salt, not ids))
        return "".join(parts)

    def _with_outputs(self, first: Prompt, number: int) -> Prompt:
        if not (length := self.workload.output_tokens):
            return first
        first, *later = (
            replace(prompt, output_tokens=draw(length, f"output/{self.workload.seed}/{number}/{turn}"))
            for turn, prompt in enumerate([first, *first.later])
        )
        return replace(first, later=tuple(later))


def _up_to(requests: float, conversations: Iterable[Prompt]) -> Iterator[Prompt]:
    for first in conversations:
        if len(first.later) >= requests:
            first = replace(first, later=first.later[: int(requests) - 1])
        yield first
        if (requests := requests - 1 - len(first.later)) <= 0:
            return


def _shuffled(text: str, start: int, seed: int) -> str:
    """The same number of tokens, and a new prefix from `start` on."""
    first, *rest = text[start:].split(" ", _SHUFFLED_WORDS + 1)
    inner = random.Random(seed).sample(rest[:-1], len(rest[:-1]))
    return text[:start] + " ".join([first, *inner, *rest[-1:]])


def _tagged(content: str | list[dict[str, Any]], salt: str) -> str | list[dict[str, Any]]:
    opening = content if isinstance(content, str) else content[0].get("content") or ""
    tag = " ".join(words(ascii((salt, str(opening)[:_SHARED_HEAD])), TAG_WORDS)) + "\n"
    if isinstance(content, str):
        return tag + content
    tagged = [{"type": "text", "text": tag}, *opening] if isinstance(opening, list) else f"{tag}{opening}"
    return [{**content[0], "content": tagged}, *content[1:]]
