"""Reading a streamed reply: which chunks carry output, and which endings are failures."""

import json
from typing import Any

_decode = json.JSONDecoder().decode


class Reply:
    """Takes bytes as they arrive, with the time they did."""

    def __init__(self, sent: float) -> None:
        self.sent = sent
        self.last_event = sent
        self.ended = sent  # when the last output or the finish reason came
        self.times: list[float] = []  # of the chunks that carried output; complete once the reply is closed
        self.pieces: list[str] = []
        self.answer: list[str] = []  # the pieces that are neither reasoning nor a tool call
        self.calls: dict[Any, tuple[str, str]] = {}  # a tool call's name and arguments, by its index
        self.finish_reason: str | None = None
        self.usage: dict[str, Any] = {}
        self.done = False
        self.cause: str | None = None
        self.error: str | None = None
        self._pending = b""
        self._stray = b""
        self._blanks: list[float] = []  # times of the chunks without text, which may each be a token
        self._blank_finish = False
        self._chunk_a_step = False  # whether the server sends a chunk only when the model has made a token

    def feed(self, data: bytes, now: float) -> None:
        # Splitting bytes, not text, keeps a character whole when the network cuts it in two.
        *lines, self._pending = (self._pending + data).split(b"\n")
        for line in lines:
            if line.startswith((b"data:", b"error:")):
                self.last_event = now
                self._event(line, now)
            elif line and len(self._stray) < 2000 and not line.startswith((b":", b"event:", b"id:", b"retry:")):
                self._stray += line.strip()

    def fail(self, cause: str, error: str) -> None:
        if self.cause is None:
            self.cause, self.error = cause, error

    def close(self, now: float) -> None:
        """The server ended the response in good order, which does not yet make it a success."""
        if self._pending.startswith(b"data: {") and not self._pending.rstrip().endswith(b"}"):
            self.fail("truncated", "the stream ended inside an event")
        self.feed(b"\n", now)
        self._count_blanks()
        if self._stray and not self.times:
            self.fail("malformed", f"not an event stream: {self._stray.decode(errors='replace')}")
        elif self.finish_reason is None and not (self.done and self.reported("completion_tokens")):
            self.fail("truncated", "the stream ended with no finish reason")
        elif not self.times:
            self.fail("empty", f"the reply held no output (finish reason {self.finish_reason})")

    def reported(self, name: str) -> int | None:
        """A count from the server's usage. Ollama sends zeros before the true figures, so zero is no report."""
        count = self.usage.get(name)
        return count if isinstance(count, int) and count > 0 else None

    @property
    def cached_tokens(self) -> int | None:
        details = self.usage.get("prompt_tokens_details")
        count = details.get("cached_tokens") if isinstance(details, dict) else None
        return count if isinstance(count, int) else None

    def _count_blanks(self) -> None:
        """A special token, or part of a character, comes as a chunk without text. So does some servers' greeting.

        The usage tells them apart: blank chunks are tokens if they are what the chunks with text fall short by.
        """
        # Latest first, since a greeting is the earliest. A finish is a token only if the length ran out on it.
        blanks = self._blanks[::-1]
        if self._blank_finish:
            blanks.insert(len(blanks) if self.times else 0, self.ended)
        if reported := self.reported("completion_tokens"):
            missing = max(0, reported - len(self.times) - (self.finish_reason != "length"))  # less the end token
            if missing <= len(blanks) or self._chunk_a_step:
                self.times = sorted(self.times + blanks[:missing])
        elif self._chunk_a_step:
            self.times = sorted(self.times + blanks)

    def _event(self, line: bytes, now: float) -> None:
        field, _, text = line.decode(errors="replace").partition(":")
        text = text.strip()
        if field == "error":
            self.fail("error_event", error_message(text))
        elif text == "[DONE]":
            self.done = True
        elif text:
            try:
                event = _decode(text)
                if event.get("error") or event.get("object") == "error":
                    self.fail("error_event", error_message(text))
                    return
                if usage := event.get("usage"):
                    self.usage = {**usage}
                if choices := event.get("choices"):
                    self._choice(choices[0], now)
            except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
                self.fail("malformed", f"not a completion chunk: {text}")

    def _choice(self, choice: dict[str, Any], now: float) -> None:
        piece = "" + (choice.get("text") or "")  # the addition refuses anything but text
        if delta := choice.get("delta"):
            piece += delta.get("reasoning_content") or delta.get("reasoning") or ""
            if content := delta.get("content"):
                piece += content
                self.answer.append(content)
            for position, call in enumerate(delta.get("tool_calls") or ()):
                piece += self._tool_call(call.get("index", position), call.get("function") or {})
        reason = choice.get("finish_reason")
        if piece:
            self.times.append(now)
            self.pieces.append(piece)
            self.ended = now
        elif not reason and not (delta and delta.get("role")):
            self._blanks.append(now)
        if reason:
            # vLLM, which never greets, is known by this field, also behind a gateway.
            self._chunk_a_step = "stop_reason" in choice
            self._blank_finish = reason == "length" and not piece
            self.finish_reason = str(reason)
            self.ended = now
            if reason in ("abort", "error", "cancelled", "timeout"):
                self.fail("aborted", f"finish reason {reason}")

    def _tool_call(self, index: Any, function: dict[str, Any]) -> str:
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        known_name, known_arguments = self.calls.get(index, ("", ""))
        self.calls[index] = (known_name or name, known_arguments + arguments)
        return str(name) + arguments


def error_message(body: str) -> str:
    """The message in any engine's form of an error, or else the body."""
    try:
        error = json.loads(body)
        error = error.get("error", error)
        return str(error if isinstance(error, str) else error["message"])
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        return body
