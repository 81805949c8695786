"""The harness's exceptions, and the checks that raise them."""

import difflib
import math
from collections.abc import Collection


class HarnessError(Exception):
    """Something the user can put right: a bad file, an unreachable server, a missing program."""


class SettingError(HarnessError, ValueError):
    """A bad setting. The name is kept apart so that the command line and config files can spell it their way."""

    def __init__(self, setting: str, problem: str) -> None:
        super().__init__(setting, problem)
        self.setting = setting
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.setting} {self.problem}"


class EngineError(HarnessError):
    """An engine or its benchmark tool did not start, or died. The message ends with the tail of its log."""


def missing_extra(error: ModuleNotFoundError) -> str:
    return f'simsearch.llm needs the package {error.name!r}. In the project\'s folder, run: pip install ".[llm]"'


def check_count(setting: str, value: object, least: int = 1, *, optional: bool = True) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise SettingError(setting, f"must be a whole number of at least {least}, got {value!r}")


def check_positive(setting: str, value: object, most: float = math.inf, *, optional: bool = True) -> None:
    if value is None and optional:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= most or math.isinf(value):
        bound = "" if math.isinf(most) else f" and at most {most:g}"
        raise SettingError(setting, f"must be a finite number above 0{bound}, got {value!r}")


def check_choice(setting: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(setting, f"must be one of {', '.join(choices)}, got {value!r}{suggest(str(value), choices)}")


def check_text(setting: str, value: object, *, optional: bool = True) -> None:
    if not (value is None and optional) and not (isinstance(value, str) and value):
        raise SettingError(setting, f"must be a non-empty string, got {value!r}")


def check_key(setting: str, value: object) -> None:
    """Unlike the other checks, this one does not repeat the value."""
    if value is not None and not (isinstance(value, str) and value and all("!" <= letter <= "~" for letter in value)):
        raise SettingError(setting, "must be a non-empty string of ASCII characters without spaces")


def suggest(word: str, choices: Collection[str]) -> str:
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean {close[0]}?)" if close else ""
