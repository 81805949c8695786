"""A length in tokens: one number, or a distribution that each request draws from."""

import math
import random
import re

from .._errors import SettingError, check_count

Length = int | str
_FORMS = "a whole number, LOW-HIGH, normal:MEAN,SD or lognormal:MEAN,SD (the last two may add ,MOST)"
_NUMBER = r"(\d{1,9}(?:\.\d+)?)"


def check_length(setting: str, length: object) -> None:
    if not isinstance(length, str):
        check_count(setting, length)
        return
    try:
        draw(length, "")
    except ValueError:
        raise SettingError(setting, f"must be {_FORMS}, got {length!r}") from None


def draw(length: Length, seed: str) -> int:
    if isinstance(length, int):
        return length
    rng, text = random.Random(seed), length.lower().replace(" ", "")
    if (bounds := re.fullmatch(r"(\d{1,9})-(\d{1,9})", text)) and int(bounds[1]):
        return rng.randint(int(bounds[1]), int(bounds[2]))
    shape = re.fullmatch(rf"(normal|lognormal):{_NUMBER},{_NUMBER}(?:,(\d+))?", text)
    if not shape or not 1 <= (mean := float(shape[2])) <= (most := float(shape[4] or "inf")):
        raise ValueError(length)
    if shape[1] == "normal":
        drawn = rng.gauss(mean, float(shape[3]))
    else:  # the mean and deviation are of the lengths, and not of their logarithms
        variance = math.log1p((float(shape[3]) / mean) ** 2)
        drawn = rng.lognormvariate(math.log(mean) - variance / 2, math.sqrt(variance))
    return round(min(max(1, drawn), most))
