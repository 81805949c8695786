"""A workload's settings, and the prompts made from them."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any

from .._errors import HarnessError, SettingError, check_choice, check_count, check_positive, check_text
from .._files import PathLike
from .lengths import Length, check_length

# The settings that apply to each kind, with their defaults. None leaves the choice to the file.
_SYNTHETIC = {"requests": 100, "input_tokens": 128, "output_tokens": 128, "turns": None}
_FILE = dict.fromkeys(("requests", "output_tokens", "dataset"))
KINDS: dict[str, Mapping[str, int | None]] = {
    "fixed": _SYNTHETIC,
    "shared-prefix": {**_SYNTHETIC, "prefix_tokens": 500, "groups": 1},
    "sharegpt": {**_FILE, "requests": 100, "turns": None},
    "jsonl": {**_FILE, "turns": None},
    "trace": {**_FILE, "time_unit": None, "speed": None},
    "tools": {"requests": 100, "output_tokens": 128},
}
TIME_UNITS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
APIS = ("completions", "chat")
_RESERVED = ("model", "prompt", "messages", "max_tokens", "stream", "n")


@dataclass(frozen=True)
class Workload:
    """The requests of a run. A setting left at None takes the default for its kind."""

    kind: str = "fixed"
    _: KW_ONLY
    requests: int | None = None
    input_tokens: Length | None = None
    output_tokens: Length | None = None
    prefix_tokens: int | None = None
    groups: int | None = None
    dataset: PathLike | None = None
    tokenizer: PathLike | None = None
    api: str = "completions"
    ignore_eos: bool = True
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    duration: float | None = None
    turns: int | None = None
    think_time: float | None = None
    time_unit: str | None = None
    speed: float | None = None

    def __post_init__(self) -> None:
        check_choice("workload", self.kind, KINDS)
        check_choice("api", self.api, APIS)
        check_count("seed", self.seed, 0, optional=False)
        defaults = {**KINDS[self.kind], **({"requests": None} if self.duration else {})}
        for setting in dict.fromkeys(setting for settings in KINDS.values() for setting in settings):
            if getattr(self, setting) is None:
                object.__setattr__(self, setting, defaults.get(setting))
            elif setting not in defaults:
                raise SettingError(setting, f"does not apply to the {self.kind} workload")
        for setting in ("requests", "prefix_tokens", "groups", "turns"):
            check_count(setting, getattr(self, setting))
        for setting in ("input_tokens", "output_tokens"):
            check_length(setting, getattr(self, setting))
        self._check_timing()
        for setting in ("dataset", "tokenizer"):
            if isinstance(getattr(self, setting), os.PathLike):
                object.__setattr__(self, setting, os.fspath(getattr(self, setting)))
            check_text(setting, getattr(self, setting))
        if "dataset" in defaults and self.dataset is None:
            raise SettingError("dataset", f"is needed for the {self.kind} workload")
        if self.groups and self.requests and self.groups > self.requests:
            raise SettingError("groups", f"must not exceed the {self.requests} requests, got {self.groups}")
        self._check_extra_body()

    def _check_timing(self) -> None:
        for setting in ("duration", "think_time", "speed"):
            value = None if setting == "think_time" and self.think_time == 0 else getattr(self, setting)
            check_positive(setting, value)
            object.__setattr__(self, setting, value and float(value))  # so that 2 and 2.0 name one point of a sweep
        if self.time_unit is not None:
            check_choice("time_unit", self.time_unit, TIME_UNITS)
        if self.think_time and not self.turns:
            raise SettingError("think_time", "is the pause between turns, and no turns were asked for")
        if self.turns:
            object.__setattr__(self, "api", "chat")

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
    fields: Mapping[str, Any] = field(default_factory=dict)  # more of the request's body
    later: tuple["Prompt", ...] = ()  # the turns that follow it
    arrival_s: float = 0  # in a trace
    blocks: tuple[str, ...] = ()  # a trace's ids for the parts of a prompt that it gives only by length

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [{"role": "user", "content": self.content}] if isinstance(self.content, str) else self.content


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
    if not isinstance(prompt.content, str) or workload.api == "chat" or prompt.tools:
        body["messages"] = prompt.messages
    else:
        body["prompt"] = prompt.content
    body = {
        name: value for name, value in {**body, **prompt.fields, **workload.extra_body}.items() if value is not None
    }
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
