"""Text of an exact length in tokens.

Random token ids do not survive decoding and encoding, and Ollama refuses ids. Common English words do survive, and each
is one token in the usual vocabularies, so a seed gives nearly the same text on every model.
"""

import bisect
import random

from .._errors import HarnessError
from .tokens import Counter

WORDS = """
the of and to in is that it for on with as was at by this have from or one had not but what all were when we there can
an your which their said if do will each about how up out them then she many some so these would other into has more
her two like him see time could no make than first been its who now people my made over did down only way find use may
water long little very after words called just where most know get through back much before go good new write our used
me man too any day same right look think also around another came come work three word must because does part even
place well such here take why things help put years different away again off went old number great tell men say small
every found still between name should home big give air line set own under read last never us left end along while
might next sound below saw something thought both few those always looked show large often together asked house world
going want school important until form food keep children feet land side without boy once animals life enough took
sometimes four head above kind began almost live page got earth need far hand high year mother light parts country
father let night following picture being study second eyes soon times story boys since white days ever paper hard near
sentence better best across during today others however sure means knew try told young miles sun ways thing whole hear
example heard several change answer room sea against top turned learn point city play toward five using himself usually
""".split()  # noqa: SIM905

# Over 250 words to the fourth power: two runs will not share a tag by chance.
TAG_WORDS = 4


def words(seed: str, count: int) -> list[str]:
    return random.Random(seed).choices(WORDS, k=count)


def text_of(tokens: int, counter: Counter, seed: str, *, tag_seed: str | None = None, after: str = "") -> str:
    """`after`, continued with seeded words to `tokens` tokens in all. With `tag_seed`, the first words come from it."""
    chosen = words(seed, tokens)
    if tag_seed is not None:
        chosen[:TAG_WORDS] = words(tag_seed, TAG_WORDS)
    lead = f"{after} " if after else ""
    text = lead + " ".join(chosen[: max(1, tokens - (counter.count(after) if after else 0))])
    if counter.count(text) == tokens:
        return text
    # Some words took several tokens: cut by characters, near where the count first reaches its target.
    text = lead + " ".join(chosen + words(f"{seed}/more", tokens))
    cut = bisect.bisect_left(range(len(text)), tokens, len(after), key=lambda end: counter.count(text[:end]))
    for end in sorted(range(max(len(after), cut - 12), cut + 12), key=lambda end: abs(end - cut)):
        for candidate in (text[:end], text[:end] + "."):
            if counter.count(candidate) == tokens:
                return candidate
    raise HarnessError(f"cannot make a text of exactly {tokens} tokens with the tokenizer {counter.source}")
