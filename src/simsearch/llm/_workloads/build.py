"""From a workload's settings to its prompts.

A prefix cache left warm by one run flatters the next. The engines' ways to clear it differ, need special flags, miss
llama.cpp's second cache in RAM, and would disturb a shared server. So each prompt opens with a few words drawn from the
run's `salt`: no prefix of an earlier run can match, while prompts that share a prefix within the run still do.
"""

from dataclasses import replace
from typing import Any

from .._errors import SettingError
from .datasets import read_jsonl, read_sharegpt
from .spec import Prompt, Workload
from .tokens import Counter
from .tools import tool_prompts
from .words import TAG_WORDS, text_of, words

# Prompts that agree in this many characters get the same tag.
_SHARED_HEAD = 32


class Source:
    """Reads a workload's file once, and makes the prompts of the warm-up and of the run from it."""

    def __init__(self, workload: Workload, counter: Counter) -> None:
        self.workload = workload
        self.counter = counter
        self.warnings: list[str] = []
        self._listed = self._read()
        self.requests = workload.requests or len(self._listed)
        if 0 < len(self._listed) < self.requests:
            self.warnings.append(
                f"The file has {len(self._listed)} usable prompts for {self.requests} requests, so they repeat."
            )
        if not self._listed and not counter.exact:
            self.warnings.append("No tokenizer was found, so each word of a prompt was taken as one token.")

    def prompts(self, count: int, salt: str | None) -> list[Prompt]:
        make = self._from_list if self._listed else self._synthetic
        return [make(number, salt) for number in range(count)]

    def _read(self) -> list[Prompt]:
        workload = self.workload
        if workload.kind == "tools":
            return tool_prompts(workload.requests or 0, workload.output_tokens or 0, workload.seed)
        if workload.dataset is None:
            return []
        if workload.kind == "jsonl":
            return read_jsonl(workload.dataset, self.warnings)
        if not self.counter.exact:
            raise SettingError("tokenizer", "is needed for the sharegpt workload, whose lengths are counted with it")
        return read_sharegpt(workload.dataset, workload.requests or 0, workload.seed, self.counter)

    def _synthetic(self, number: int, salt: str | None) -> Prompt:
        workload = self.workload
        total = (workload.prefix_tokens or 0) + (workload.input_tokens or 0)
        seed = f"{workload.seed}/{number}"
        if workload.prefix_tokens:
            group = f"{workload.seed}/group {number % (workload.groups or 1)}"
            prefix = text_of(workload.prefix_tokens, self.counter, group, tag_seed=salt and f"{salt}/{group}")
            text = text_of(total, self.counter, seed, after=prefix)
        else:
            text = text_of(total, self.counter, seed, tag_seed=salt and f"{salt}/{seed}")
        return Prompt(text, workload.output_tokens or 0, total)

    def _from_list(self, number: int, salt: str | None) -> Prompt:
        lap, index = divmod(number, len(self._listed))
        prompt = self._listed[index]
        content = _tagged(prompt.content, f"{salt}/{lap}") if salt else prompt.content
        length = self.counter.count(content) if isinstance(content, str) and self.counter.exact else None
        output = self.workload.output_tokens or prompt.output_tokens
        return replace(prompt, content=content, input_tokens=length, output_tokens=output)


def _tagged(content: str | list[dict[str, Any]], salt: str) -> str | list[dict[str, Any]]:
    opening = content if isinstance(content, str) else content[0].get("content") or ""
    tag = " ".join(words(ascii((salt, str(opening)[:_SHARED_HEAD])), TAG_WORDS)) + "\n"
    if isinstance(content, str):
        return tag + content
    tagged = [{"type": "text", "text": tag}, *opening] if isinstance(opening, list) else f"{tag}{opening}"
    return [{**content[0], "content": tagged}, *content[1:]]
