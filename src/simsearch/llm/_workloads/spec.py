"""A workload's settings, and the prompts made from them."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any

from .._errors import HarnessError, SettingError, check_choice, check_count, check_text
from .._files import PathLike

# The settings that apply to each kind, with their defaults. None leaves the choice to the file.
KINDS: dict[str, dict[str, int | None]] = {
    "fixed": {"requests": 100, "input_tokens": 128, "output_tokens": 128},
    "shared-prefix": {"requests": 100, "input_tokens": 128, "output_tokens": 128, "prefix_tokens": 500, "groups": 1},
    "sharegpt": {"requests": 100, "output_tokens": None, "dataset": None},
    "jsonl": {"requests": None, "output_tokens": None, "dataset": None},
    "tools": {"requests": 100, "output_tokens": 128},
}
APIS = ("completions", "chat")
_RESERVED = ("model", "prompt", "messages", "max_tokens", "stream", "n")


@dataclass(frozen=True)
class Workload:
    """The requests of a run. A setting left at None takes the default for its kind."""

    kind: str = "fixed"
    _: KW_ONLY
    requests: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    prefix_tokens: int | None = None
    groups: int | None = None
    dataset: PathLike | None = None
    tokenizer: PathLike | None = None
    api: str = "completions"
    ignore_eos: bool = True
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("workload", self.kind, KINDS)
        check_choice("api", self.api, APIS)
        check_count("seed", self.seed, 0, optional=False)
        defaults = KINDS[self.kind]
        for setting in ("requests", "input_tokens", "output_tokens", "prefix_tokens", "groups", "dataset"):
            if getattr(self, setting) is None:
                object.__setattr__(self, setting, defaults.get(setting))
            elif setting not in defaults:
                raise SettingError(setting, f"does not apply to the {self.kind} workload")
            elif setting != "dataset":
                check_count(setting, getattr(self, setting))
        for setting in ("dataset", "tokenizer"):
            if isinstance(getattr(self, setting), os.PathLike):
                object.__setattr__(self, setting, os.fspath(getattr(self, setting)))
            check_text(setting, getattr(self, setting))
        if "dataset" in defaults and self.dataset is None:
            raise SettingError("dataset", f"is needed for the {self.kind} workload")
        if self.groups and self.requests and self.groups > self.requests:
            raise SettingError("groups", f"must not exceed the {self.requests} requests, got {self.groups}")
        self._check_extra_body()

    def _check_extra_body(self) -> None:
        try:
            json.dumps({**self.extra_body}, allow_nan=False)
        except (TypeError, ValueError):
            raise SettingError("extra_body", "must be a JSON object") from None
        for name in _RESERVED:
            if name in self.extra_body:
                raise SettingError("extra_body", f"must not set {name!r}, on which the measurement depends")


@dataclass
class Prompt:
    content: str | list[dict[str, Any]]  # text, or chat messages
    output_tokens: int
    input_tokens: int | None = None  # by the tokenizer, without special tokens or a chat template
    tools: list[dict[str, Any]] | None = None
    tool_choice: Any = "auto"
    expect_tool: str | None = None


def request_for(prompt: Prompt, workload: Workload, model: str) -> tuple[str, bytes]:
    """The route and body. Only fields that all five engines accept: TensorRT-LLM refuses any it does not know."""
    body: dict[str, Any] = {
        "model": model,
        "max_tokens": prompt.output_tokens,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if prompt.tools:
        body |= {"tools": prompt.tools, "tool_choice": prompt.tool_choice}
    elif workload.ignore_eos:
        body["ignore_eos"] = True
    if not isinstance(prompt.content, str):
        body["messages"] = prompt.content
    elif workload.api == "chat" or prompt.tools:
        body["messages"] = [{"role": "user", "content": prompt.content}]
    else:
        body["prompt"] = prompt.content
    body = {name: value for name, value in {**body, **workload.extra_body}.items() if value is not None}
    return "/v1/chat/completions" if "messages" in body else "/v1/completions", json.dumps(body).encode()


def recorded(workload: Workload) -> dict[str, Any]:
    """The settings, with a digest of the file: a path does not say whether two runs read the same prompts."""
    settings = asdict(workload)
    if workload.dataset is not None:
        digest = hashlib.sha256()
        try:
            with open(workload.dataset, "rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        except OSError as error:
            raise HarnessError(f"cannot read {workload.dataset}: {error.strerror}") from None
        settings["dataset_sha256"] = digest.hexdigest()
    return settings
